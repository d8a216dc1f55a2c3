#include "server/wire.h"

#include <array>
#include <csignal>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>

#include "core/error.h"

namespace milrun::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Tcp = asio::ip::tcp;

/// Unlike Beast's string_body, it sets no memory aside for a length that the client has only claimed.
struct AppendedBody {
  using value_type = std::string*;

  struct reader {  // NOLINT(readability-identifier-naming): Beast looks for this name
    template <class Header>
    reader(Header& /*header*/, value_type& body) : body(body) {}

    static void init(const boost::optional<std::uint64_t>& /*length*/, error_code& error) { error = {}; }
    static void finish(error_code& error) { error = {}; }
    std::size_t put(asio::const_buffer bytes, error_code& error) const {
      body->append(static_cast<const char*>(bytes.data()), bytes.size());
      error = {};
      return bytes.size();
    }

    value_type& body;
  };
};

std::string_view view_of(boost::beast::string_view text) { return {text.data(), text.size()}; }

class TcpSocket final : public Socket {
 public:
  explicit TcpSocket(Tcp::socket socket) : socket_(std::move(socket)) {
    error_code ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);  // NOLINT(bugprone-unused-return-value)
  }

  void read(std::span<char> buffer, std::function<void(std::size_t)> done) override {
    socket_.async_read_some(asio::buffer(buffer.data(), buffer.size()),
                            [done = std::move(done)](error_code error, std::size_t count) { done(error ? 0 : count); });
  }

  void write(std::string_view head, std::string_view body, std::function<void(bool)> done) override {
    const std::array buffers{asio::const_buffer(head.data(), head.size()),
                             asio::const_buffer(body.data(), body.size())};
    asio::async_write(socket_, buffers,
                      [done = std::move(done)](error_code error, std::size_t /*count*/) { done(!error); });
  }

  void close() override {
    error_code ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value)
  }

  int descriptor() override { return socket_.native_handle(); }

 private:
  Tcp::socket socket_;
};

}  // namespace

struct RequestParser::Impl {
  http::request_parser<AppendedBody> parser;
  error_code error;
  std::string fault;
};

RequestParser::RequestParser() : impl_(std::make_unique<Impl>()) {
  impl_->parser.header_limit(kMaxHeadBytes);
  impl_->parser.body_limit(UINT64_MAX);
}

RequestParser::~RequestParser() = default;

std::size_t RequestParser::feed(std::string_view bytes, std::string& body) {
  impl_->parser.get().body() = &body;
  const std::size_t used = impl_->parser.put(asio::const_buffer(bytes.data(), bytes.size()), impl_->error);
  if (impl_->error && impl_->error != http::error::need_more) impl_->fault = impl_->error.message();
  return used;
}

const std::string& RequestParser::fault() const { return impl_->fault; }
bool RequestParser::is_head_too_large() const { return impl_->error == http::error::header_limit; }
bool RequestParser::has_head() const { return impl_->parser.is_header_done(); }
bool RequestParser::is_done() const { return impl_->parser.is_done(); }
std::string_view RequestParser::method() const { return view_of(impl_->parser.get().method_string()); }
std::string_view RequestParser::target() const { return view_of(impl_->parser.get().target()); }
bool RequestParser::keeps_alive() const { return impl_->parser.keep_alive(); }

void RequestParser::for_each_header(const std::function<void(std::string_view, std::string_view)>& visit) const {
  for (const auto& field : impl_->parser.get()) visit(view_of(field.name_string()), view_of(field.value()));
}

std::optional<std::uint64_t> RequestParser::content_length() const {
  const boost::optional<std::uint64_t> length = impl_->parser.content_length();
  return length ? std::optional(*length) : std::nullopt;
}

struct EventLoop::Impl {
  void accept(const Events& events) {
    is_accepting = true;
    acceptor.async_accept([this, &events](error_code error, Tcp::socket socket) {
      // With no descriptors left, trying again at once would spin. The next tick tries.
      is_accepting = false;
      if (error) return;
      accept(events);
      events.connected(std::make_unique<TcpSocket>(std::move(socket)));
    });
  }

  void keep_ticking(const Events& events, std::chrono::milliseconds period) {
    if (!is_accepting) accept(events);
    timer.expires_after(period);
    timer.async_wait([this, &events, period](error_code /*error*/) {
      keep_ticking(events, period);
      events.tick();
    });
  }

  asio::io_context context{1};
  Tcp::acceptor acceptor{context};
  asio::steady_timer timer{context};
  bool is_accepting = false;
};

EventLoop::EventLoop(const std::string& host, std::uint16_t port) : impl_(std::make_unique<Impl>()) {
  try {
    const Tcp::endpoint address = Tcp::resolver(impl_->context).resolve(host, std::to_string(port)).begin()->endpoint();
    impl_->acceptor.open(address.protocol());
    impl_->acceptor.set_option(Tcp::acceptor::reuse_address(true));
    impl_->acceptor.bind(address);
  } catch (const boost::system::system_error& error) {
    fail_environment("cannot listen on {} port {}: {}", host, port, error.code().message());
  }
}

EventLoop::~EventLoop() = default;

void EventLoop::run(const Events& events, std::chrono::milliseconds tick) {
  asio::signal_set signals(impl_->context, SIGTERM, SIGINT);
  signals.async_wait([&](error_code /*error*/, int /*signal*/) {
    signals.clear();
    events.stop_requested();
  });
  error_code error;
  impl_->acceptor.listen(Tcp::acceptor::max_listen_connections, error);  // NOLINT(bugprone-unused-return-value)
  if (error) fail_environment("cannot listen on {}: {}", url(), error.message());
  impl_->keep_ticking(events, tick);
  events.listening();
  while (!impl_->context.stopped()) {
    try {
      impl_->context.run();
    } catch (const std::bad_alloc&) {
      continue;  // That connection is left to time out.
    }
  }
}

void EventLoop::stop() { impl_->context.stop(); }

void EventLoop::post(std::function<void()> task) { asio::post(impl_->context, std::move(task)); }

std::string EventLoop::url() const {
  const Tcp::endpoint address = impl_->acceptor.local_endpoint();
  const std::string host = address.address().to_string();
  return fmt::format("http://{}:{}", address.address().is_v6() ? "[" + host + "]" : host, address.port());
}

bool EventLoop::is_loopback() const { return impl_->acceptor.local_endpoint().address().is_loopback(); }

}  // namespace milrun::server
