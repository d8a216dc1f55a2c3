#pragma once

#include "kernels/lines.h"

namespace milrun::kernels {

enum class Reduction : std::uint8_t {
  kSum,
  kMean,
  kLogSum,
  kSumOfSquares,
  kL2Norm,
  kL1Norm,
  kProduct,
  kMax,
  kMin,
  kLogSumExp,
  /// These give the integer position of the first NaN, or else of the first extreme.
  kArgMax,
  kArgMin,
};

/// Gives one word for each line of `x`, which may have any strides. Sums and products of integers wrap; their other
/// reductions are worked out in double precision and rounded toward zero.
void reduce(const Context& context, Reduction reduction, const TensorRef& x, Axes axes, const TensorRef& out);

}  // namespace milrun::kernels
