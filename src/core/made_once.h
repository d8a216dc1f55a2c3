#pragma once

#include <atomic>

namespace milrun {

/// What `kMake` returned on the first call. A function's own static would be made under a lock, which a child process
/// would wait on for ever if it was forked meanwhile. Here threads that race each make one, and the first is kept.
template <auto kMake>
const auto& made_once() {
  using Value = decltype(kMake());
  static constinit std::atomic<const Value*> kept = nullptr;
  const Value* value = kept.load(std::memory_order_acquire);
  if (value != nullptr) return *value;
  const auto* own = new Value(kMake());
  if (kept.compare_exchange_strong(value, own, std::memory_order_acq_rel)) return *own;
  delete own;
  return *value;
}

}  // namespace milrun
