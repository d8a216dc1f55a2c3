#pragma once

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

struct RunningSum {
  int axis = 0;
  /// Whether each sum leaves out the element at its own position.
  bool exclusive = false;
  bool reverse = false;
};

/// Both tensors are dense. Floats are summed in double precision, and integers wrap.
void running_sum(const Context& context, const TensorRef& x, const RunningSum& settings, Word* out);

/// For each element of a dense tensor, the sum of the squares from `before` positions below its own along `axis` to
/// `after` above.
void sum_neighbour_squares(const Context& context, const TensorRef& x, int axis, int64_t before, int64_t after,
                           float* out);

}  // namespace milrun::kernels
