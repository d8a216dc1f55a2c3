#include "kernels/attention/lanes.h"

#include <limits>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/lanes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention/mask-inl.h"
#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kWidth = 2 * kLanes;

void adjust_lanes(LaneSoftmax& softmax, float* scores, int64_t count, const float* bias, const float* mask) {
  const Floats d;
  const auto scale = hn::Set(d, softmax.scale);
  const float highest_fill = softmax.highest_fill;
  for (int64_t lane = 0; lane < softmax.lanes; lane += kLanes) {
    auto top = hn::LoadU(d, softmax.tops + lane);
#pragma GCC unroll 4
    for (int64_t i = lane; i < count * kWidth; i += kWidth) {
      auto score = hn::Load(d, scores + i);
      if (bias != nullptr) score = hn::Add(score, hn::Load(d, bias + i));
      score = mask != nullptr ? masked(d, score, scale, hn::Load(d, mask + i), highest_fill) : hn::Mul(score, scale);
      hn::Store(score, d, scores + i);
      top = hn::Max(top, score);
    }
    hn::StoreU(top, d, softmax.tops + lane);
  }
}

void weigh_lanes(LaneSoftmax& softmax, float* scores, int64_t count, float* results, int64_t features) {
  const Floats d;
  for (int64_t lane = 0; lane < softmax.lanes; lane += kLanes) {
    // While a row has only scores of -inf, its weights are zero. If it ends so, the division by their sum gives NaN.
    const auto top = hn::Max(hn::LoadU(d, softmax.tops + lane), hn::Set(d, std::numeric_limits<float>::lowest()));
    const auto fall =
        features > 0 ? exp_nonpositive(d, hn::Sub(hn::LoadU(d, softmax.weighed_tops + lane), top)) : hn::Zero(d);
    hn::StoreU(top, d, softmax.weighed_tops + lane);
    for (int64_t i = lane; i < features * kWidth; i += kWidth)
      hn::Store(hn::Mul(hn::Load(d, results + i), fall), d, results + i);
    auto sum = hn::Zero(d);
#pragma GCC unroll 4
    for (int64_t i = lane; i < count * kWidth; i += kWidth) {
      const auto weight = exp_nonpositive(d, hn::Sub(hn::Load(d, scores + i), top));
      hn::Store(weight, d, scores + i);
      sum = hn::Add(sum, weight);
    }
    hn::StoreU(hn::MulAdd(hn::LoadU(d, softmax.sums + lane), fall, sum), d, softmax.sums + lane);
  }
}

void normalize_lanes(const LaneSoftmax& softmax, float* results, int64_t count) {
  const Floats d;
  for (int64_t lane = 0; lane < softmax.lanes; lane += kLanes) {
    const auto factor = hn::Div(hn::Set(d, 1.0F), hn::LoadU(d, softmax.sums + lane));
    for (int64_t i = lane; i < count * kWidth; i += kWidth)
      hn::Store(hn::Mul(hn::Load(d, results + i), factor), d, results + i);
  }
}

}  // namespace

AttentionLaneKernels lane_kernels() { return {&adjust_lanes, &weigh_lanes, &normalize_lanes}; }

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(lane_kernels);

AttentionLaneKernels attention_lane_kernels() { return HWY_DYNAMIC_DISPATCH(lane_kernels)(); }

}  // namespace milrun::kernels
#endif
