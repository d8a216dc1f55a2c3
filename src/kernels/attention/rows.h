// The loops of attention that run along one row of scores, of the mask or of features.
#pragma once

#include <cstdint>

namespace milrun::kernels {

struct Weights {
  float top;  ///< The largest score, which the weights are relative to.
  float sum;
};

struct AttentionRowKernels {
  /// Replaces each score s by exp((s + bias) * scale + mask - top). `bias` and `mask` may be null. The scores must
  /// have room up to a multiple of 16.
  Weights (*weigh)(float* scores, std::int64_t count, const float* bias, float scale, const float* mask,
                   float highest_fill);
  void (*scale)(float* values, std::int64_t count, float factor);
};

AttentionRowKernels attention_row_kernels();

}  // namespace milrun::kernels
