// Reductions and cumulative sums. A slice is the elements of a tensor that differ only along the reduced axes.
#pragma once

#include <bitset>

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

using Axes = std::bitset<Shape::kMaxRank>;

/// The number of elements in a slice along `axes`.
int64_t slice_size(const Shape& shape, Axes axes);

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

/// Gives one word for each slice of `x`, which may have any strides. Sums and products of integers wrap; their other
/// reductions are worked out in double precision and rounded toward zero.
void reduce(const Context& context, Reduction reduction, const TensorRef& x, Axes axes, const TensorRef& out);

struct CumSum {
  int axis = 0;
  /// Whether each sum leaves out the element at its own position.
  bool exclusive = false;
  bool reverse = false;
};

/// Both tensors are dense. Floats are summed in double precision, and integers wrap.
void cumsum(const Context& context, const TensorRef& x, const CumSum& settings, Word* out);

/// For each element of a dense tensor, the sum of the squares from `before` positions below its own along `axis` to
/// `after` above.
void sum_neighbour_squares(const Context& context, const TensorRef& x, int axis, int64_t before, int64_t after,
                           float* out);

}  // namespace milrun::kernels
