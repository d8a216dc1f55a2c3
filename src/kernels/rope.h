#pragma once

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// All are [..., rows, 2, half] with dense last axes. The first half of each row of `out` is x1 * cos - x2 * sin, and
/// the second is x2 * cos + x1 * sin.
void rope(const Context& context, const TensorRef& x, const TensorRef& cos, const TensorRef& sin, float* out);

}  // namespace milrun::kernels
