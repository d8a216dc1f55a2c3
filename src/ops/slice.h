#pragma once

#include "ops/call.h"

namespace milrun::ops {

/// The part of `x` that the operands begin, end, stride, begin_mask, end_mask and squeeze_mask name, by NumPy's rules.
TensorRef slice_of(const Call& call, TensorRef x);

/// The same, checked to have the shape of the operand `update`.
TensorRef update_target(const Call& call, const TensorRef& whole);

}  // namespace milrun::ops
