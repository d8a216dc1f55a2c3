#include "core/stop_check.h"

#include <ctime>

namespace milrun {

void StopCheck::check_if_due() {
  constexpr std::int64_t kPeriodMs = 20;
  // This clock takes a few nanoseconds to read.
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const std::int64_t now_ms = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (now_ms < due_ms_ || is_checking_) return;
  if (std::exchange(due_ms_, now_ms + kPeriodMs) == 0) return;
  is_checking_ = true;
  try {
    check_();
  } catch (...) {
    is_checking_ = false;
    throw;
  }
  is_checking_ = false;
}

}  // namespace milrun
