#pragma once

#include "kernels/conv.h"
#include "ops/op.h"

namespace milrun::ops {

/// Checks and reads the operands of `conv` or `conv_transpose`. Only `out` is left to set.
kernels::Convolution convolution_of(const Call& call, bool transposed);

TensorType convolution_result(const Call& call, bool transposed);

}  // namespace milrun::ops
