// What conv, conv_transpose and the ops that passes make of them share.
#pragma once

#include "kernels/conv.h"
#include "ops/channels_last.h"
#include "ops/matmul.h"

namespace milrun::ops {

template <class... More>
constexpr std::array<Param, 8 + sizeof...(More)> conv_params_and(ParamFlag reading_x, More... more) {
  return {{{"x", kFloat | reading_x},
           {"weight", kFloat | kStored | kWeight},
           {"bias", kFloat | kData | kOptional | kBias},
           {"strides", kInt | kOptional},
           {"pad_type", kString | kOptional},
           {"pad", kInt | kOptional},
           {"dilations", kInt | kOptional},
           {"groups", kInt, 1},
           more...}};
}

inline constexpr Param kOutputShape{"output_shape", kInt | kOptional};

/// Checks and reads the operands of `conv` or `conv_transpose`. Only `out` is left to set.
kernels::Convolution convolution_of(const Call& call, bool transposed);

TensorType convolution_result(const Call& call, const kernels::Convolution& conv);

void conv_regions(const RegionQuery& query);
inline NormBound norm_of_conv(const NormQuery& query) {
  return norm_of_layer(query, has_channels_last(query.call) ? query.call.shape("x").rank() - 1 : 1);
}

inline constexpr Properties kConvProperties = {.traits = kMatmul | kConvolution | kCostly,
                                               .flops = layer_flops,
                                               .regions = conv_regions,
                                               .bound = keeps_finite,
                                               .norm = norm_of_conv};

/// Each element of the input meets every tap of its filters.
inline double conv_transpose_flops(const Call& call, Operands /*results*/) {
  return layer_flops(call, call.tensors("x"));
}

inline constexpr Properties kConvTransposeProperties = {.traits = kMatmul | kConvolution | kCostly,
                                                        .flops = conv_transpose_flops,
                                                        .regions = needs_everything,
                                                        .bound = keeps_finite};

}  // namespace milrun::ops
