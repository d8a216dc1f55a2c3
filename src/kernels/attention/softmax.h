// The softmax of attention, in two layouts: along a row of scores for one query, and down a panel that has a row for
// each position and a lane for each query. In both, "top" is a query's largest score, which is subtracted before exp.
#pragma once

#include <cstdint>

#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {

struct RowSoftmax {
  float top;
  float sum;  ///< Of exp(score - top).
};

/// The state of a softmax that sees its scores a block at a time, with an entry for each query of a panel.
struct OnlineSoftmax {
  int64_t lanes = 0;  ///< Those in use: one vector or both.
  float scale = 1;
  float highest_fill = 0;
  float tops[kMaxPanelWidth] = {};
  float summed_tops[kMaxPanelWidth] = {};  ///< The tops that `sums` is relative to.
  float sums[kMaxPanelWidth] = {};
};

/// `bias` and `mask` may be null.
struct SoftmaxKernels {
  /// Replaces each score s by exp((s + bias) * scale + mask - top). The scores must have room up to a multiple of 16.
  RowSoftmax (*row_exp)(float* scores, int64_t count, const float* bias, float scale, const float* mask,
                        float highest_fill);
  void (*scale_row)(float* values, int64_t count, float factor);
  /// Replaces each score s by (s + bias) * scale + mask, and raises `tops`.
  void (*mask_panel)(OnlineSoftmax&, float* scores, int64_t count, const float* bias, const float* mask);
  /// Replaces each score s by exp(s - top), and adds that to `sums`. First it rescales `sums`, and the `features` rows
  /// of results that earlier blocks left, to the new top.
  void (*panel_exp)(OnlineSoftmax&, float* scores, int64_t count, float* results, int64_t features);
  /// Divides by `sums`.
  void (*normalize_panel)(const OnlineSoftmax&, float* results, int64_t count);
};

SoftmaxKernels softmax_kernels();

}  // namespace milrun::kernels
