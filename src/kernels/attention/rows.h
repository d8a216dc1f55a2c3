// The loops of attention that run along one row of scores, of the mask or of features.
#pragma once

#include <cstdint>

namespace milrun::kernels {

struct Weights {
  float top;  ///< The largest score, which the weights are relative to.
  float sum;
};

/// Positions [begin, end) of a row, and the largest mask value outside them.
struct LiveSpan {
  std::int64_t begin;
  std::int64_t end;
  float skipped_top;
};

struct AttentionRowKernels {
  /// Replaces each score s by exp((s + bias) * scale + mask - top). `bias` and `mask` may be null. The scores must
  /// have room up to a multiple of 16.
  Weights (*weigh)(float* scores, std::int64_t count, const float* bias, float scale, const float* mask,
                   float highest_fill);
  /// The shortest span outside which every value is more than `gap` below the largest.
  LiveSpan (*find_live)(const float* mask, std::int64_t count, float gap);
  void (*scale)(float* values, std::int64_t count, float factor);
  /// The largest sum of squares of any of `rows` rows; NaN if one is.
  float (*top_squares)(const float* values, std::int64_t rows, std::int64_t stride, std::int64_t count);
};

AttentionRowKernels attention_row_kernels();

}  // namespace milrun::kernels
