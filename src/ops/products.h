// What the ops that multiply matrices share.
#pragma once

#include "kernels/matmul.h"
#include "ops/op.h"

namespace milrun::ops {

/// A kStored operand's matrix that starts `offset` elements in, with those strides.
inline kernels::Matrix matrix_of(const Operand& operand, int64_t offset, int64_t row_stride, int64_t k_stride) {
  if (operand.constant != nullptr) return {nullptr, row_stride, k_stride, operand.constant, offset};
  return {operand.floats() + offset, row_stride, k_stride};
}

/// Checks the operands of `linear`.
TensorType linear_result(const Call& call);

/// An einsum's equation with its letters renamed a, b, c in order of first use.
std::string canonical_equation(std::string_view equation);

/// The elements of the optional operand `bias`, or null.
inline const float* bias_of(const Call& call) { return call.has("bias") ? call.tensor("bias").floats() : nullptr; }

inline void check_bias(const Call& call, int64_t channels) {
  if (call.has("bias") && call.shape("bias") != Shape{channels})
    fail("the bias has shape {}; expected [{}]", call.shape("bias"), channels);
}

}  // namespace milrun::ops
