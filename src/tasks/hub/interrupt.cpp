#include "tasks/hub/interrupt.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "milrun/error.h"

namespace milrun::tasks {
namespace {

constexpr std::chrono::milliseconds kPeriod(50);

std::atomic<bool (*)()> interrupt_check = nullptr;

}  // namespace

void set_interrupt_check(bool (*check)()) { interrupt_check = check; }

void throw_if_interrupted() {
  thread_local std::chrono::steady_clock::time_point last_asked;
  const auto check = interrupt_check.load();
  const auto now = std::chrono::steady_clock::now();
  if (check == nullptr || now - last_asked < kPeriod) return;
  last_asked = now;
  if (check()) throw Error(Error::Kind::kCancelled, "the download was interrupted");
}

void sleep_unless_interrupted(std::chrono::milliseconds duration) {
  for (; duration.count() > 0; duration -= kPeriod) {
    std::this_thread::sleep_for(std::min(duration, kPeriod));
    throw_if_interrupted();
  }
}

}  // namespace milrun::tasks
