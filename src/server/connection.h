// One client's requests, one after another, and the limits on their size and time.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/base/http.h"
#include "server/service.h"
#include "server/wire.h"

namespace milrun::server {

/// Only the loop's thread uses it, and nothing in it blocks: a slow client costs a socket, and no worker.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::unique_ptr<Socket> socket, EventLoop& loop, Service& service);

  void start();

  /// Acts on a deadline that has passed, or on a client that has gone.
  void check(Clock::time_point now);

  /// Closes it to make room for another.
  void evict();
  void close();

  bool is_closed() const { return stage_ == Stage::kClosed; }
  /// Whether a request that came before the signal to stop has yet to be answered.
  bool owes_answer() const;
  /// Since when the server has waited for the client. It is the latest possible time while the client waits for a
  /// worker.
  Clock::time_point waiting_since() const;

 private:
  enum class Stage : std::uint8_t { kIdle, kReading, kWorking, kWriting, kLingering, kClosed };

  void read();
  void on_read(size_t count);
  void parse();
  void begin_request();
  void on_head();
  void check_body_size(std::uint64_t size) const;
  void submit();
  void check_client();
  void respond(Response response);
  void on_written();
  void hold(size_t bytes);
  bool send_now(std::string_view bytes);

  std::unique_ptr<Socket> socket_;
  EventLoop& loop_;
  Service& service_;

  Stage stage_ = Stage::kIdle;
  Clock::time_point stage_start_ = Clock::now();
  Clock::time_point last_read_ = stage_start_;
  bool is_reading_ = false;
  bool has_ended_ = false;  ///< The client sends no more.
  std::string unread_;
  std::array<char, 32 << 10> buffer_;

  std::optional<RequestParser> parser_;
  std::shared_ptr<Request> request_;
  Route route_;
  bool is_accepted_ = false;
  bool keeps_alive_ = false;
  size_t held_bytes_ = 0;

  size_t bytes_sent_early_ = 0;
  std::string head_;
  std::string body_;
};

}  // namespace milrun::server
