#pragma once

#include <algorithm>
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

/// The elements of the input that one window covers, and what an average over it divides by.
struct PoolCover {
  PoolCover(const PoolAxis& axis, int64_t position, Pooling pooling) {
    const int64_t start = position * axis.stride - axis.before;
    first = std::clamp<int64_t>(start, 0, axis.input);
    count = std::clamp<int64_t>(start + axis.window, 0, axis.input) - first;
    const int64_t padded = std::min(axis.window, axis.input + axis.after - start);
    divisor = static_cast<float>(std::max<int64_t>(pooling == Pooling::kAverage ? count : padded, 1));
  }

  int64_t first;
  int64_t count;
  float divisor;
};

/// Pools each of `volumes` dense arrays of depth, height and width. A window that holds no element gives -inf for kMax
/// and 0 for the others.
void pool(const Context& context, Pooling pooling, std::array<PoolAxis, 3> axes, std::int64_t volumes, const float* x,
          float* out);

/// The same for arrays of depth, height, width and channels.
void pool_nhwc(const Context& context, Pooling pooling, const std::array<PoolAxis, 3>& axes, std::int64_t images,
               std::int64_t channels, const float* x, float* out);

}  // namespace milrun::kernels
