// Counts of requests, in the text format of Prometheus.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "server/base/http.h"

namespace milrun::server {

class Metrics {
 public:
  struct Gauges {
    size_t waiting = 0;
    size_t running = 0;
    size_t sequences = 0;
    size_t connections = 0;
  };

  /// The names are the server's own, never a client's: they outlive this, are few, and need no escaping.
  void record(std::string_view route, std::string_view model, Status status, std::chrono::duration<double> time);

  std::string text(const Gauges& gauges) const;

 private:
  static constexpr std::array kBucketSeconds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                             0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0, 300.0};

  struct Series {
    std::map<int, std::uint64_t> by_status;
    std::array<std::uint64_t, kBucketSeconds.size()> at_most{};
    std::uint64_t count = 0;
    double seconds = 0;
  };

  std::map<std::pair<std::string_view, std::string_view>, Series> series_;
};

}  // namespace milrun::server
