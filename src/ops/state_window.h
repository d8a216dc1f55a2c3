// A window is a view of a state that has no elements of its own: the op `state_window` starts one at address zero, and
// the usual views cut it down. Only ops that are also given the state may read through it.
#pragma once

#include <cstdint>

#include "core/tensor_ref.h"

namespace milrun::ops {

/// The element of the state at which a window starts.
inline int64_t window_start(const TensorRef& window) {
  return static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(window.data) / sizeof(Word));
}

}  // namespace milrun::ops
