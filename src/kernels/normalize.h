// Kernels that rescale each slice of a tensor. `x` may have any strides, and `out` is dense.
#pragma once

#include "kernels/reduce.h"

namespace milrun::kernels {

void softmax(const Context& context, const TensorRef& x, Axes axes, float* out);

/// (x - mean) / sqrt(sum((x - mean)^2) / divisor + epsilon) * gamma + beta
struct Norm {
  /// If false, the mean is taken as 0.
  bool centered = true;
  float divisor = 1;
  float epsilon = 0;
  /// Each has one value per position in a slice, or is null.
  const float* gamma = nullptr;
  const float* beta = nullptr;
  /// If it is not 0, they have this many values instead, and successive slices take them in turn.
  int64_t channels = 0;
};

void normalize(const Context& context, const TensorRef& x, Axes axes, const Norm& norm, float* out);

}  // namespace milrun::kernels
