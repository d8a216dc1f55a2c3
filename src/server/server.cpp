// One thread runs the event loop, and does all the reading and writing for every connection. A request that needs a
// model goes to a worker thread, which posts its response back to the loop.
#include "server/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <utility>
#include <vector>

#include "server/connection.h"
#include "server/service.h"
#include "server/wire.h"

namespace milrun::server {
namespace {

/// How often deadlines are checked.
constexpr std::chrono::milliseconds kTick{100};

size_t connection_limit() {
  constexpr rlim_t kMost = 4096;
  constexpr rlim_t kForOtherUses = 32;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, kMost + kForOtherUses));
  setrlimit(RLIMIT_NOFILE, &files);
  getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp(files.rlim_cur, kForOtherUses + 1, kMost + kForOtherUses) - kForOtherUses;
}

/// The open connections. All of this runs on the loop's thread.
class Server {
 public:
  explicit Server(const Settings& settings)
      : settings_(settings), loop_(settings.host, settings.port), service_(settings) {}

  void run() {
    loop_.run({.listening = [this] { announce(); },
               .connected = [this](std::unique_ptr<Socket> socket) { add(std::move(socket)); },
               .tick = [this] { tick(); },
               .stop_requested = [this] { drain(); }},
              kTick);
    for (const auto& connection : connections_) connection->close();
  }

 private:
  void announce() const {
    if (!loop_.is_loopback() && settings_.api_key.empty()) {
      settings_.report("note", "there is no API key, so anyone who can reach this address may use the models");
    }
    settings_.report("note", "listening on " + loop_.url());
  }

  void add(std::unique_ptr<Socket> socket) {
    if (connections_.size() >= limit_) forget_closed();
    if (connections_.size() >= limit_) {
      // Turning the newcomer away instead would let a crowd of silent clients lock everyone out.
      const auto quietest = std::ranges::min_element(connections_, {}, &Connection::waiting_since);
      if ((*quietest)->waiting_since() == Clock::time_point::max()) return;
      (*quietest)->evict();
      connections_.erase(quietest);
    }
    connections_.push_back(std::make_shared<Connection>(std::move(socket), loop_, service_));
    connections_.back()->start();
    service_.count_connections(connections_.size());
  }

  void tick() {
    const Clock::time_point now = Clock::now();
    for (const auto& connection : connections_) connection->check(now);
    forget_closed();
    service_.expire_sequences();
    if (service_.is_draining() && std::ranges::none_of(connections_, &Connection::owes_answer)) loop_.stop();
  }

  void forget_closed() {
    std::erase_if(connections_, [](const auto& connection) { return connection->is_closed(); });
    service_.count_connections(connections_.size());
  }

  void drain() {
    service_.drain();
    settings_.report("note", "finishing the requests that have begun; a second signal stops at once");
  }

  const Settings& settings_;
  const size_t limit_ = connection_limit();
  EventLoop loop_;
  Service service_;
  std::vector<std::shared_ptr<Connection>> connections_;
};

}  // namespace

void serve(const Settings& settings) {
  // Whoever read the messages may have gone.
  std::signal(SIGPIPE, SIG_IGN);
  Server(settings).run();
}

}  // namespace milrun::server
