#pragma once

#include <memory>

#include "runtime/executor.h"

namespace milrun::runtime {

/// A function's executors between calls. Those of all functions are freed before an allocation is refused.
/// Nothing here takes a lock, so a `fork` cannot leave one held.
class IdleExecutors {
 public:
  IdleExecutors();
  IdleExecutors(const IdleExecutors&) = delete;
  IdleExecutors& operator=(const IdleExecutors&) = delete;
  ~IdleExecutors();

  /// Null if there is none.
  std::unique_ptr<Executor> take() const;
  void keep(std::unique_ptr<Executor> executor) const;

 private:
  struct Shelf;

  Shelf& shelf_;
};

}  // namespace milrun::runtime
