// Sockets and the syntax of HTTP. Only wire.cpp includes Boost, which is slow to compile.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace milrun::server {

/// Reads one request, in whatever pieces it arrives.
class RequestParser {
 public:
  /// The most that a request's line and headers may take.
  static constexpr std::size_t kMaxHeadBytes = 32 << 10;

  RequestParser();
  ~RequestParser();

  /// Returns how many of the bytes it used, which is 0 if it needs more. It stops after the head, and after the body,
  /// whose bytes it appends to `body`.
  std::size_t feed(std::string_view bytes, std::string& body);

  /// Why the bytes are no request; empty while they may be one.
  const std::string& fault() const;
  bool is_head_too_large() const;
  bool has_head() const;
  bool is_done() const;

  std::string_view method() const;
  std::string_view target() const;
  void for_each_header(const std::function<void(std::string_view name, std::string_view value)>& visit) const;
  std::optional<std::uint64_t> content_length() const;
  bool keeps_alive() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// A connection to a client. Callbacks run later, on the loop's thread, and the buffers must last until then.
class Socket {
 public:
  virtual ~Socket() = default;

  /// `done` gets 0 once the client sends no more.
  virtual void read(std::span<char> buffer, std::function<void(std::size_t)> done) = 0;
  virtual void write(std::string_view head, std::string_view body, std::function<void(bool succeeded)> done) = 0;
  virtual void close() = 0;
  virtual int descriptor() = 0;
};

class EventLoop {
 public:
  /// Takes the address, but refuses connections until `run`. Port 0 is any free one.
  EventLoop(const std::string& host, std::uint16_t port);
  ~EventLoop();

  struct Events {
    std::function<void()> listening;
    std::function<void(std::unique_ptr<Socket>)> connected;
    std::function<void()> tick;
    std::function<void()> stop_requested;  ///< By SIGTERM or SIGINT. A second signal ends the process.
  };

  /// Returns after `stop`.
  void run(const Events& events, std::chrono::milliseconds tick);
  void stop();

  /// Has the loop's thread run `task`. Any thread may call it.
  void post(std::function<void()> task);

  /// Such as "http://127.0.0.1:8000".
  std::string url() const;
  bool is_loopback() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace milrun::server
