// milrun bench
#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>

#include "cli/call_setup.h"
#include "cli/outputs/print.h"
#include "cli/profile_report.h"
#include "cli/state_file.h"
#include "cli/time_limit.h"
#include "core/error.h"

namespace milrun::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kFewestRuns = 3;
/// More runs would tell nothing new, and the list of their times would raise the peak memory.
constexpr size_t kMostRuns = 100'000;

struct BenchArguments : CallArguments {
  bool profile = false;
  double seconds = 2;
  int runs = 0;  ///< If not 0, it replaces `seconds`.
  bool json = false;
};

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Reads VmHWM, because the peak that getrusage gives starts from that of the parent process.
double peak_rss_mb() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kilobytes) return kilobytes / 1024;
  }
  fail_environment("cannot read the peak memory from /proc/self/status");
}

void bench(const BenchArguments& arguments) {
  if (!(arguments.seconds > 0) || std::isinf(arguments.seconds)) throw UsageError("--seconds must be above 0");
  const Clock::time_point opened = Clock::now();
  const Model model = open_model(arguments);
  const double load_ms = milliseconds_since(opened);

  const TensorMap inputs = gather_inputs(model, arguments);
  const StateFile state_file(model, arguments);
  if (!arguments.state_file.empty() && !state_file.exists()) {
    print_message("note", fmt::format("{} does not exist, so the state starts from zeros", arguments.state_file));
  }
  State state = model.make_state();
  std::optional<runtime::Profiler> profiler;
  const auto time_call = [&] {
    state_file.restore(state);
    const Clock::time_point start = Clock::now();
    profiler ? profiler->predict(model, inputs, {.state = &state}) : model.predict(inputs, {.state = &state});
    return milliseconds_since(start);
  };

  // The first call also reads the weights from disk and starts the threads.
  if (model.device() != "cpu") profiler.emplace(false);
  const double first_call_ms = time_call();
  const double device_share = profiler ? profiler->device_share() : 0;
  profiler.reset();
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
  const size_t profiled_calls = arguments.profile ? (times.size() + 1) / 2 : 0;
  if (arguments.profile) profiler.emplace();
  for (size_t i = 0; i < profiled_calls; ++i) time_call();
  lift_time_limit();
  const double device_memory_mb = static_cast<double>(runtime::peak_device_bytes(model)) / (1 << 20);

  if (arguments.json) {
    JsonWriter json(2);
    json.begin_object().member("function", model.function().name);
    json.member("median_ms", median_ms).member("min_ms", times.front()).member("max_ms", times.back());
    json.member("runs", times.size()).member("first_call_ms", first_call_ms).member("load_ms", load_ms);
    json.member("peak_rss_mb", peak_rss_mb()).member("threads", model.threads()).member("isa", instruction_set());
    json.member("device", model.device()).member("device_share", device_share);
    json.member("device_memory_mb", device_memory_mb);
    json.member("random_weights", arguments.options.random_weights);
    if (profiler) write_profile(profiler->steps(), profiled_calls, model.device(), json.key("steps"));
    return print_json(std::move(json.end_object()).text());
  }
  print_table(
      {{"median", fmt::format("{:.4g} ms ({:.4g} to {:.4g} over {} calls)", median_ms, times.front(), times.back(),
                              times.size())},
       {"first call", fmt::format("{:.4g} ms", first_call_ms)},
       {"load", fmt::format("{:.4g} ms", load_ms)},
       {"peak memory", fmt::format("{:.0f} MB", peak_rss_mb())},
       {"threads", fmt::format("{}, {}", model.threads(), instruction_set())},
       {"device", model.device() == "cpu" ? "cpu"
                                          : fmt::format("{}, with {:.1f}% of the FLOPs, in {:.0f} MB", model.device(),
                                                        100 * device_share, device_memory_mb)}});
  if (profiler) print_profile(profiler->steps(), profiled_calls, model.device());
}

}  // namespace

Command bench_command() {
  const auto arguments = std::make_shared<BenchArguments>(BenchArguments{{.random_inputs = true}});
  const OptionList options = {
      state_option(*arguments, "Start each call from this state; it is not changed"),
      Option("seconds", &arguments->seconds, "S", "How long to keep calling (default: 2)"),
      Option("profile", &arguments->profile, "", "Also give the time, GFLOP/s and GB/s of each step"),
      Option("runs", &arguments->runs, "N", "Time exactly this many calls",
             {.range = IntegerRange(1, INT32_MAX), .excludes = "seconds"}),
      json_option(arguments->json)};
  return {"bench", "Time a model, on random inputs where none are given", call_options(*arguments) + options,
          [arguments](const Job&) { bench(*arguments); }};
}

}  // namespace milrun::cli
