#include "cli/time_limit.h"

#include <fmt/core.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <string>

namespace milrun::cli {
namespace {

std::string message;

void give_up(int /*signal*/) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

}  // namespace

void start_time_limit(double seconds) {
  constexpr std::int64_t kMicrosecondsPerSecond = 1'000'000;
  message = fmt::format("error: it took more than the limit of {:g} s (--timeout)\n", seconds);
  std::signal(SIGALRM, give_up);
  const auto microseconds = static_cast<std::int64_t>(std::clamp(seconds * kMicrosecondsPerSecond, 1.0, 1e15));
  const itimerval timer{.it_value = {microseconds / kMicrosecondsPerSecond, microseconds % kMicrosecondsPerSecond}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

void lift_time_limit() {
  const itimerval none{};
  if (!message.empty()) setitimer(ITIMER_REAL, &none, nullptr);
}

}  // namespace milrun::cli
