// The softmax of attention on a panel: a line for each position, and in it a lane for each query.
#pragma once

#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {

struct LaneSoftmax {
  int64_t lanes = 0;  ///< Those in use: one vector or both.
  float scale = 1;
  float highest_fill = 0;
  float tops[kMaxPanelWidth] = {};
  float weighed_tops[kMaxPanelWidth] = {};  ///< The tops that `sums` is relative to.
  float sums[kMaxPanelWidth] = {};
};

struct AttentionLaneKernels {
  /// Replaces each score s by (s + bias) * scale + mask, and raises `tops`. `bias` and `mask` may be null.
  void (*adjust)(LaneSoftmax&, float* scores, int64_t count, const float* bias, const float* mask);
  /// Replaces each score s by exp(s - top), and adds that to `sums`. First it brings `sums`, and the `features` lines
  /// of results that earlier blocks left, to the new top.
  void (*weigh)(LaneSoftmax&, float* scores, int64_t count, float* results, int64_t features);
  /// Divides by `sums`.
  void (*normalize)(const LaneSoftmax&, float* results, int64_t count);
};

AttentionLaneKernels attention_lane_kernels();

}  // namespace milrun::kernels
