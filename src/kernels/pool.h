#pragma once

#include <array>
#include <cstdint>

#include "kernels/context.h"

namespace milrun::kernels {

/// How a window slides along one axis.
struct PoolAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t window = 1;
  std::int64_t stride = 1;
  std::int64_t before = 0;  ///< The pad on each side. The last window may reach past `after`.
  std::int64_t after = 0;
};

enum class Pooling : std::uint8_t {
  kMax,
  kAverage,         ///< Over the elements of the input.
  kAverageWithPad,  ///< The pad counts as zeros.
  kL2,
};

/// Pools each of `volumes` dense arrays of depth, height and width. A window that holds no element gives -inf for kMax
/// and 0 for the others.
void pool(const Context& context, Pooling pooling, std::array<PoolAxis, 3> axes, std::int64_t volumes, const float* x,
          float* out);

}  // namespace milrun::kernels
