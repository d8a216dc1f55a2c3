#pragma once

#include "kernels/matmul/balance.h"
#include "kernels/matrix.h"

namespace milrun::kernels {

/// sums[j] += the dot product of `x`, rounded to int16, and line j of such weights, which it never decodes to memory.
/// Returns false, with nothing done, if rounding `x` loses too much.
bool add_affine_dots(const float* x, const Matrix& weights, const Balance& balance, Range lines, int64_t depth,
                     float* sums);

}  // namespace milrun::kernels
