#pragma once

#include "ops/call.h"
#include "runtime/plan.h"

namespace milrun::runtime {

/// While it exists, it is told of every step that a model runs on the thread that made it.
class Observer {
 public:
  Observer() : outer_(std::exchange(current_, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { current_ = outer_; }

  static Observer* current() { return current_; }

  /// If not, a step may overwrite an operand that it is the last to read.
  virtual bool reads_operands() const { return true; }
  virtual void before(const Step& step) = 0;
  /// The operands and results in `table` still have their elements.
  virtual void after(const Plan& plan, const Step& step, const ops::Operand* table) = 0;

 private:
  static inline thread_local Observer* current_ = nullptr;
  Observer* outer_;
};

}  // namespace milrun::runtime
