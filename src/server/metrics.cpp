#include "server/metrics.h"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

namespace milrun::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

std::string single(std::string_view name, std::string_view type, std::string_view help, double value) {
  return fmt::format("{}{} {}\n", heading(name, type, help), name, value);
}

double resident_bytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

double cpu_seconds() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

}  // namespace

void Metrics::record(std::string_view route, std::string_view model, Status status,
                     std::chrono::duration<double> time) {
  Series& series = series_[{route, model}];
  ++series.by_status[status];
  ++series.count;
  series.seconds += time.count();
  for (size_t i = 0; i < kBucketSeconds.size(); ++i) series.at_most[i] += time.count() <= kBucketSeconds[i] ? 1 : 0;
}

std::string Metrics::text(const Gauges& gauges) const {
  std::string counts = heading("milrun_requests_total", "counter", "Requests answered.");
  std::string times = heading("milrun_request_seconds", "histogram", "From a request's first byte to its answer.");
  for (const auto& [key, series] : series_) {
    const std::string labels = fmt::format(R"(route="{}",model="{}")", key.first, key.second);
    for (const auto& [status, count] : series.by_status) {
      counts += fmt::format("milrun_requests_total{{{},code=\"{}\"}} {}\n", labels, status, count);
    }
    for (size_t i = 0; i < kBucketSeconds.size(); ++i) {
      times += fmt::format("milrun_request_seconds_bucket{{{},le=\"{}\"}} {}\n", labels, kBucketSeconds[i],
                           series.at_most[i]);
    }
    times += fmt::format(
        "milrun_request_seconds_bucket{{{0},le=\"+Inf\"}} {1}\nmilrun_request_seconds_count{{{0}}} {1}\n"
        "milrun_request_seconds_sum{{{0}}} {2}\n",
        labels, series.count, series.seconds);
  }
  return counts + times + single("milrun_requests_waiting", "gauge", "Requests in the queue.", gauges.waiting) +
         single("milrun_requests_running", "gauge", "Requests that have a worker.", gauges.running) +
         single("milrun_sequences", "gauge", "Sequences whose state is kept.", gauges.sequences) +
         single("milrun_connections", "gauge", "Open connections.", gauges.connections) +
         single("process_resident_memory_bytes", "gauge", "Resident memory, with mapped weights.", resident_bytes()) +
         single("process_cpu_seconds_total", "counter", "User and system time.", cpu_seconds());
}

}  // namespace milrun::server
