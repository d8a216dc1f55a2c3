#include "server/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "core/ascii.h"

namespace milrun::server {
namespace {

/// Longer than proxies keep an idle connection, so that they never send on one that is just closing.
constexpr Seconds kIdleTime{650};
/// How long a refused client may pause while it still sends its body.
constexpr Seconds kLingerTime{2};

}  // namespace

Connection::Connection(std::unique_ptr<Socket> socket, EventLoop& loop, Service& service)
    : socket_(std::move(socket)), loop_(loop), service_(service) {}

void Connection::start() { read(); }

bool Connection::owes_answer() const { return is_accepted_ && !is_closed(); }

Clock::time_point Connection::waiting_since() const {
  return stage_ == Stage::kWorking ? Clock::time_point::max() : std::max(last_read_, stage_start_);
}

void Connection::read() {
  if (std::exchange(is_reading_, true)) return;
  socket_->read(buffer_, [self = shared_from_this()](size_t count) { self->on_read(count); });
}

void Connection::on_read(size_t count) {
  is_reading_ = false;
  if (is_closed()) return;
  has_ended_ = count == 0;
  last_read_ = Clock::now();
  if (stage_ == Stage::kIdle || stage_ == Stage::kReading) {
    unread_.append(buffer_.data(), count);
    parse();
  } else if (!has_ended_) {
    read();  // The rest of a request that has been refused.
  } else if (stage_ == Stage::kLingering) {
    close();
  }
}

void Connection::parse() {
  if (stage_ == Stage::kIdle) {
    unread_.erase(0, unread_.find_first_not_of("\r\n"));
    if (unread_.empty()) return has_ended_ ? close() : read();
    begin_request();
  }
  try {
    size_t offset = 0;
    for (size_t used = 1; used > 0 && offset < unread_.size() && !parser_->is_done(); offset += used) {
      const bool had_head = parser_->has_head();
      used = parser_->feed(std::string_view(unread_).substr(offset), request_->body);
      if (parser_->is_head_too_large()) {
        refuse(kHeadersTooLarge, "the headers take more than {} bytes", RequestParser::kMaxHeadBytes);
      }
      if (!parser_->fault().empty()) refuse(kBadRequest, "the request is not valid HTTP: {}", parser_->fault());
      if (!had_head && parser_->has_head()) on_head();
    }
    unread_.erase(0, offset);
    check_body_size(request_->body.size());
    hold(request_->body.size());
    service_.check_room(held_bytes_);
    if (parser_->is_done()) return submit();
    if (unread_.size() > RequestParser::kMaxHeadBytes) refuse(kBadRequest, "a line of the request does not end");
    if (has_ended_) refuse(kBadRequest, "the request ends before it is complete");
    read();
  } catch (...) {
    if (stage_ == Stage::kWriting) return close();
    respond(service_.error_response(*request_, std::current_exception()));
  }
}

void Connection::begin_request() {
  stage_ = Stage::kReading;
  parser_.emplace();
  request_ = std::make_shared<Request>();
  stage_start_ = request_->start;
  route_ = {};
  is_accepted_ = !service_.is_draining();
  keeps_alive_ = false;
}

void Connection::on_head() {
  Request& request = *request_;
  request.method = parser_->method();
  request.set_target(parser_->target());
  parser_->for_each_header([&](std::string_view name, std::string_view value) {
    std::string& values = request.headers[lower_case(name)];
    values.append(values.empty() ? "" : ", ").append(value);
  });
  // The parser would take the body of any other coding for the next request.
  if (request.headers.contains("transfer-encoding") && lower_case(request.header("transfer-encoding")) != "chunked") {
    refuse(kBadRequest, "the only Transfer-Encoding is 'chunked'");
  }
  service_.admit(request, is_accepted_, route_);
  check_body_size(parser_->content_length().value_or(0));
  if (!parser_->is_done() && lower_case(request.header("expect")) == "100-continue" &&
      !send_now("HTTP/1.1 100 Continue\r\n\r\n")) {
    refuse(kBadRequest, "the client does not read its answers");
  }
}

void Connection::check_body_size(std::uint64_t size) const {
  const size_t limit = service_.settings().max_body;
  if (size > limit) refuse(kContentTooLarge, "the body takes more than the limit of {} bytes", limit);
}

void Connection::submit() {
  stage_ = Stage::kWorking;
  keeps_alive_ = parser_->keeps_alive();
  if (!route_.needs_worker) return respond(route_.answer(*request_));
  // The worker must not own the connection, or it might be the thread that destroys it.
  service_.enqueue(request_, route_, [&loop = loop_, connection = weak_from_this()](Response response) {
    loop.post([connection, response = std::move(response)]() mutable {
      if (const auto self = connection.lock(); self && !self->is_closed()) self->respond(std::move(response));
    });
  });
}

void Connection::check(Clock::time_point now) {
  const bool is_late = now - stage_start_ > service_.settings().timeout;
  switch (stage_) {
    case Stage::kIdle:
      if (now - stage_start_ > kIdleTime) close();
      return;
    case Stage::kReading:
      if (is_late) respond(service_.timeout_response(*request_));
      return;
    case Stage::kWorking:
      // A request that is running is answered by its worker, so that a 408 always means an unchanged state.
      if (is_late && service_.cancel(*request_)) return respond(service_.timeout_response(*request_));
      return check_client();
    case Stage::kWriting:
      if (is_late) close();
      return;
    case Stage::kLingering:
      if (is_late || now - waiting_since() > kLingerTime) close();
      return;
    case Stage::kClosed:
      return;
  }
}

void Connection::check_client() {
  pollfd state{.fd = socket_->descriptor(), .events = POLLRDHUP};
  if (poll(&state, 1, 0) <= 0) return;
  if ((state.revents & (POLLERR | POLLHUP)) != 0) return close();
  // A client that has gone looks like one that has only shut down its sending side, until it is sent something. Every
  // response starts with the "H" of "HTTP", so that byte can go early as a probe.
  if (bytes_sent_early_ == 0 && send_now("H")) bytes_sent_early_ = 1;
}

void Connection::respond(Response response) {
  service_.record(route_, *request_, response);
  keeps_alive_ = keeps_alive_ && !service_.is_draining();
  head_ = format_head(response, keeps_alive_).substr(std::exchange(bytes_sent_early_, 0));
  if (request_->method != "HEAD") body_ = std::move(response.body);
  request_.reset();
  parser_.reset();
  hold(body_.size());
  stage_ = Stage::kWriting;
  stage_start_ = Clock::now();
  socket_->write(head_, body_, [self = shared_from_this()](bool succeeded) {
    succeeded && !self->is_closed() ? self->on_written() : self->close();
  });
}

void Connection::on_written() {
  std::string().swap(body_);
  hold(0);
  is_accepted_ = false;
  stage_start_ = Clock::now();
  if (keeps_alive_) {
    stage_ = Stage::kIdle;
    return parse();
  }
  if (has_ended_) return close();
  // Closing with bytes unread would reset the connection, and many clients look for an answer only once all is sent.
  stage_ = Stage::kLingering;
  shutdown(socket_->descriptor(), SHUT_WR);
  read();
}

void Connection::evict() {
  if (stage_ == Stage::kReading) {
    const Refusal refusal(kUnavailable, "the server has too many connections, and this one was the slowest");
    const Response response = service_.error_response(*request_, std::make_exception_ptr(refusal));
    service_.record(route_, *request_, response);
    send_now(format_head(response, false) + response.body);
  }
  close();
}

void Connection::close() {
  if (is_closed()) return;
  if (stage_ == Stage::kWorking) service_.cancel(*request_);
  stage_ = Stage::kClosed;
  hold(0);
  socket_->close();
}

void Connection::hold(size_t bytes) { service_.count_held_bytes(std::exchange(held_bytes_, bytes), bytes); }

bool Connection::send_now(std::string_view bytes) {
  return send(socket_->descriptor(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL) == std::ssize(bytes);
}

}  // namespace milrun::server
