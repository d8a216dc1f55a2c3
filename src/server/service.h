// What the connections share: the routes, the key, the workers and the counts.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/devices.h"
#include "server/base/catalog.h"
#include "server/base/http.h"
#include "server/base/settings.h"
#include "server/kserve/sequences.h"
#include "server/metrics.h"
#include "server/work_queue.h"

namespace milrun::server {

/// Only the loop's thread calls it.
class Service {
 public:
  /// Loads the models.
  explicit Service(const Settings& settings);

  const Settings& settings() const { return settings_; }

  /// Finds the route of a request whose body has yet to be read, or throws Refusal. One that is not `accepted` came
  /// after the signal to stop.
  void admit(const Request& request, bool is_accepted, Route& route);

  /// `reply` is called on a worker's thread. Throws Refusal if the queue is full.
  void enqueue(std::shared_ptr<Request> request, const Route& route, std::function<void(Response)> reply);
  /// Returns true if it had not started, and so will get no reply.
  bool cancel(Request& request);

  /// In the protocol that the request speaks.
  Response error_response(const Request& request, const std::exception_ptr& error) const;
  Response timeout_response(const Request& request) const;

  /// Keeps the total of the bodies that connections hold.
  void count_held_bytes(size_t before, size_t after) { held_bytes_ += after - before; }
  /// Throws Refusal if that total leaves no room for a body that has reached this size.
  void check_room(size_t body_size) const;

  void count_connections(size_t count) { connections_ = count; }
  void record(const Route& route, const Request& request, const Response& response);
  void expire_sequences() { sequences_.expire(); }

  void drain() { is_draining_ = true; }
  bool is_draining() const { return is_draining_; }

 private:
  Route find_route(const std::vector<std::string>& path);
  void check_key(const Request& request) const;
  Refusal refusal_for(const std::exception_ptr& error) const;
  Response metrics() const;

  const Settings& settings_;
  const Catalog catalog_;
  const std::shared_ptr<const backends::Gpu> gpu_;  ///< That of the models, or null.
  Sequences sequences_;
  Metrics metrics_;
  size_t held_bytes_ = 0;
  size_t connections_ = 0;
  bool is_draining_ = false;
  WorkQueue queue_;  ///< Last, so that its threads end first.
};

}  // namespace milrun::server
