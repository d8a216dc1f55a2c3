#pragma once

#include "kernels/conv.h"
#include "ops/op.h"

namespace milrun::ops {

template <class... More>
constexpr std::array<Param, 8 + sizeof...(More)> conv_params_and(More... more) {
  return {{{"x", kFloat},
           {"weight", kFloat | kStored},
           {"bias", kFloat | kOptional},
           {"strides", kInt | kOptional},
           {"pad_type", kString | kOptional},
           {"pad", kInt | kOptional},
           {"dilations", kInt | kOptional},
           {"groups", kInt | kOptional},
           more...}};
}

/// Checks and reads the operands of `conv` or `conv_transpose`. Only `out` is left to set.
kernels::Convolution convolution_of(const Call& call, bool transposed);

TensorType convolution_result(const Call& call, const kernels::Convolution& conv);

}  // namespace milrun::ops
