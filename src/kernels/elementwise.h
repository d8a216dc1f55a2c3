#pragma once

#include <span>

#include "core/tensor_ref.h"
#include "kernels/context.h"
#include "kernels/formula.h"

namespace milrun::kernels {

/// A tensor with any strides, which broadcasts to the result once `trailing_axes` axes of size 1 are put after its own.
struct FormulaInput {
  const TensorRef* tensor;
  int trailing_axes;
};

/// Fills the dense `out` with the values of the last step, which must have operands. All steps run on one tile of
/// elements before the next tile starts, so the values in between stay in the L1 cache.
void run_formula(const Context& context, std::span<const Step> steps, std::span<const FormulaInput> inputs,
                 const TensorRef& out);

}  // namespace milrun::kernels
