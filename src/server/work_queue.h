// The threads that run models, and the requests that wait for them.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "server/base/http.h"

namespace milrun::server {

class WorkQueue {
 public:
  struct Job {
    const Request* request = nullptr;
    std::function<Response()> work;
    std::function<void(Response)> reply;
  };

  struct Load {
    size_t waiting = 0;
    size_t running = 0;
  };

  WorkQueue(int workers, size_t max_waiting);

  /// Returns false if too many wait already.
  bool push(Job job);
  /// Returns false if its job has started.
  bool withdraw(const Request& request);
  Load load() const;

 private:
  void work(const std::stop_token& stop);

  const size_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable_any has_job_;
  std::deque<Job> waiting_;
  size_t running_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace milrun::server
