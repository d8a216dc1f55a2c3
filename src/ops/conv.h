// What conv, conv_transpose and fused_conv share.
#pragma once

#include "kernels/conv.h"
#include "ops/matmul.h"

namespace milrun::ops {

template <class... More>
constexpr std::array<Param, 8 + sizeof...(More)> conv_params_and(More... more) {
  return {{{"x", kFloat | kData},
           {"weight", kFloat | kStored | kWeight},
           {"bias", kFloat | kData | kOptional | kBias},
           {"strides", kInt | kOptional},
           {"pad_type", kString | kOptional},
           {"pad", kInt | kOptional},
           {"dilations", kInt | kOptional},
           {"groups", kInt, 1},
           more...}};
}

/// Checks and reads the operands of `conv` or `conv_transpose`. Only `out` is left to set.
kernels::Convolution convolution_of(const Call& call, bool transposed);

TensorType convolution_result(const Call& call, const kernels::Convolution& conv);

void conv_regions(const RegionQuery& query);
inline NormBound norm_of_conv(const NormQuery& query) { return norm_of_layer(query, 1); }

inline constexpr Properties kConvProperties = {.traits = kMatmul | kConvolution | kCostly,
                                               .flops = layer_flops,
                                               .regions = conv_regions,
                                               .bound = keeps_finite,
                                               .norm = norm_of_conv};

}  // namespace milrun::ops
