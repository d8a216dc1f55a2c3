#pragma once

#include <cstdint>
#include <utility>

#include "core/function_ref.h"

namespace milrun {

/// Lets a step that takes long be stopped. While one lives, `poll` on its thread runs `check` now and then, which stops
/// the work by throwing. The thread pool polls between tasks, so only a task that can itself take long has to.
class StopCheck {
 public:
  /// `check` must outlive it.
  explicit StopCheck(FunctionRef<void()> check) : check_(check), outer_(std::exchange(current_, this)) {}
  StopCheck(const StopCheck&) = delete;
  StopCheck& operator=(const StopCheck&) = delete;
  ~StopCheck() { current_ = outer_; }

  static void poll() {
    if (current_ != nullptr) current_->check_if_due();
  }

  /// Whether this thread is in a check, and so in the middle of a kernel whose scratch memory is still in use.
  static bool is_checking() { return is_checking_; }

 private:
  void check_if_due();

  static inline thread_local StopCheck* current_ = nullptr;
  static inline thread_local bool is_checking_ = false;

  FunctionRef<void()> check_;
  StopCheck* outer_;
  std::int64_t due_ms_ = 0;
};

}  // namespace milrun
