// What the ops that multiply matrices share.
#pragma once

#include "kernels/matmul.h"
#include "ops/moves.h"

namespace milrun::ops {

/// A kStored operand's matrix that starts `offset` elements in, with those strides.
inline kernels::Matrix matrix_of(const Operand& operand, int64_t offset, int64_t row_stride, int64_t k_stride) {
  if (operand.constant != nullptr) return {nullptr, row_stride, k_stride, operand.constant, offset};
  return {operand.floats() + offset, row_stride, k_stride};
}

/// Checks the operands of `linear`.
TensorType linear_result(const Call& call);

/// For linear layers and convolutions, whose weights are [output channels, ...].
double layer_flops(const Call& call, Operands results);
/// A linear layer runs on fewer rows. Its weights are always taken whole.
void linear_regions(const RegionQuery& query);
/// Bounds the norm of a layer's output along its channels, which are that axis, if its input comes from a norm.
NormBound norm_of_layer(const NormQuery& query, int channel_axis);
NormBound norm_of_linear(const NormQuery& query);

inline constexpr Properties kLinearProperties = {
    .traits = kMatmul, .flops = layer_flops, .regions = linear_regions, .bound = keeps_finite, .norm = norm_of_linear};

/// An einsum's equation with its letters renamed a, b, c in order of first use.
std::string canonical_equation(std::string_view equation);

inline void check_bias(const Call& call, int64_t channels) {
  if (call.has("bias") && call.shape("bias") != Shape{channels})
    fail("the bias has shape {}; expected [{}]", call.shape("bias"), channels);
}

}  // namespace milrun::ops
