// milrun bench
#include <algorithm>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/call_setup.h"
#include "cli/print.h"
#include "cli/profile_report.h"
#include "cli/state_file.h"
#include "cli/time_limit.h"
#include "core/error.h"

namespace milrun::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kFewestRuns = 3;
/// More would tell nothing new, and their times would show in the peak memory.
constexpr size_t kMostRuns = 100'000;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// VmHWM. Unlike getrusage's figure, it does not start from that of the parent process.
double peak_rss_mb() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kilobytes) return kilobytes / 1024;
  }
  fail_environment("cannot read the peak memory from /proc/self/status");
}

}  // namespace

void bench(const BenchArguments& arguments) {
  const Clock::time_point opened = Clock::now();
  const Model model = open_model(arguments);
  const double load_ms = milliseconds_since(opened);

  const TensorMap inputs = gather_inputs(model, arguments);
  const StateFile state_file(model, arguments);
  if (!arguments.state_file.empty() && !state_file.exists()) {
    print_message("note", fmt::format("{} does not exist, so the state starts from zeros", arguments.state_file));
  }
  State state = model.make_state();
  const auto time_call = [&] {
    state_file.restore(state);
    const Clock::time_point start = Clock::now();
    model.predict(inputs, {.state = &state});
    return milliseconds_since(start);
  };

  // The first call also reads the weights from disk and starts the threads.
  const double first_call_ms = time_call();
  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  const auto is_done = [&] {
    if (arguments.runs > 0) return std::ssize(times) == arguments.runs;
    return times.size() == kMostRuns ||
           (times.size() >= kFewestRuns && milliseconds_since(start) >= arguments.seconds * 1000);
  };
  while (!is_done()) times.push_back(time_call());
  std::ranges::sort(times);
  const double median_ms = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;

  // Timing each step slows a call, so that is done in calls of its own.
  std::optional<runtime::Profiler> profiler;
  const size_t profiled_calls = arguments.profile ? (times.size() + 1) / 2 : 0;
  if (arguments.profile) profiler.emplace();
  for (size_t i = 0; i < profiled_calls; ++i) time_call();
  lift_time_limit();

  if (arguments.json) {
    nlohmann::ordered_json result = {{"function", model.function().name},
                                     {"median_ms", median_ms},
                                     {"min_ms", times.front()},
                                     {"max_ms", times.back()},
                                     {"runs", times.size()},
                                     {"first_call_ms", first_call_ms},
                                     {"load_ms", load_ms},
                                     {"peak_rss_mb", peak_rss_mb()},
                                     {"threads", model.threads()},
                                     {"isa", instruction_set()},
                                     {"random_weights", arguments.options.random_weights}};
    if (profiler) result["steps"] = profile_json(profiler->steps(), profiled_calls);
    return print_json(result.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
  }
  print_table({{"median", fmt::format("{:.4g} ms ({:.4g} to {:.4g} over {} calls)", median_ms, times.front(),
                                      times.back(), times.size())},
               {"first call", fmt::format("{:.4g} ms", first_call_ms)},
               {"load", fmt::format("{:.4g} ms", load_ms)},
               {"peak memory", fmt::format("{:.0f} MB", peak_rss_mb())},
               {"threads", fmt::format("{}, {}", model.threads(), instruction_set())}});
  if (profiler) print_profile(profiler->steps(), profiled_calls);
}

}  // namespace milrun::cli
