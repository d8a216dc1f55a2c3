#pragma once

#include <unistd.h>

#include <cstdint>
#include <ctime>
#include <functional>

#include "tasks/hub/session.h"
#include "text.h"

namespace milrun::python {

/// Lets other Python threads run for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { acquire(); }

  /// Runs Python's signal handlers now and then. True if one raised, as Ctrl-C does; its exception is then set.
  bool interrupted() {
    constexpr std::int64_t kPeriodMs = 50;
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    const std::int64_t now_ms = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
    if (checked_ms_ == 0) checked_ms_ = now_ms;
    if (now_ms - checked_ms_ < kPeriodMs) return false;
    checked_ms_ = now_ms;
    if (gettid() != getpid()) return false;  // Only the main thread handles signals.
    acquire();
    const bool raised = PyErr_CheckSignals() != 0;
    thread_ = PyEval_SaveThread();
    return raised;
  }

 private:
  void acquire() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // At exit, Python before 3.14 ends a daemon thread by unwinding it, which would abort the process from here.
      while (true) pause();
    }
  }

  PyThreadState* thread_;
  std::int64_t checked_ms_ = 0;
};

template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  const tasks::HubSession hub;  // Each load is one such call.
  return work();
}

/// Calls `work(cancelled)` without the GIL, and lets Ctrl-C stop it.
template <class Work>
auto interruptibly(const Work& work) {
  ReleasedGil released;
  return work(std::function<bool()>([&] { return released.interrupted(); }));
}

}  // namespace milrun::python
