#pragma once

#include <algorithm>
#include <cstdint>

#include "core/shape.h"

namespace milrun {

/// Throws for a shape that is too large to work on. The limit on memory is not enough for that: a view takes no memory,
/// and an empty tensor can have huge sizes that overflow a shape rule.
inline void check_tensor_size(const Shape& shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 32;
  int64_t count = 1;
  for (const int64_t dim : shape) {
    count *= std::clamp<int64_t>(dim, 1, INT32_MAX);
    if (dim > INT32_MAX || count > kMaxElements) {
      fail("a tensor of shape {} is past the limit of {} elements, and {} along an axis", shape, kMaxElements,
           INT32_MAX);
    }
  }
}

}  // namespace milrun
