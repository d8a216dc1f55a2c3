#include "kernels/attention/softmax.h"

#include <algorithm>
#include <limits>

#include "kernels/attention.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {
using Floats = hn::ScalableTag<float>;
using OneFloat = hn::CappedTag<float, 1>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kWidth = 2 * kLanes;
constexpr float kInf = std::numeric_limits<float>::infinity();

/// score * scale + mask, or the mask alone where it stands for a `select`.
template <class D>
HWY_INLINE hn::Vec<D> masked(D d, hn::Vec<D> score, hn::Vec<D> scale, hn::Vec<D> mask, float highest_fill) {
  return hn::IfThenElse(hn::Le(mask, hn::Set(d, highest_fill)), mask, hn::MulAdd(score, scale, mask));
}

// The loops along one row.

float largest(const float* values, int64_t count) {
  const Floats d;
  hn::Vec<Floats> tops[2] = {hn::Set(d, -kInf), hn::Set(d, -kInf)};
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    tops[0] = hn::Max(hn::LoadU(d, values + i), tops[0]);
    tops[1] = hn::Max(hn::LoadU(d, values + i + kLanes), tops[1]);
  }
  float top = hn::GetLane(hn::MaxOfLanes(d, hn::Max(tops[0], tops[1])));
  for (; i < count; ++i) top = std::max(top, values[i]);
  return top;
}

RowSoftmax row_exp(float* scores, int64_t count, const float* bias, float scale, const float* mask,
                   float highest_fill) {
  const Floats d;
  const auto adjust = [&](auto tag, int64_t i) HWY_ATTR {
    auto score = hn::LoadU(tag, scores + i);
    if (bias != nullptr) score = hn::Add(score, hn::LoadU(tag, bias + i));
    score = mask != nullptr ? masked(tag, score, hn::Set(tag, scale), hn::LoadU(tag, mask + i), highest_fill)
                            : hn::Mul(score, hn::Set(tag, scale));
    hn::StoreU(score, tag, scores + i);
    return score;
  };
  auto tops = hn::Set(d, -kInf);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) tops = hn::Max(tops, adjust(d, i));
  float top = hn::GetLane(hn::MaxOfLanes(d, tops));
  for (; i < count; ++i) top = std::max(top, hn::GetLane(adjust(OneFloat(), i)));

  auto sums = hn::Zero(d);
  for (i = 0; i < count; i += kLanes) {
    auto weight = exp_nonpositive(d, hn::Sub(hn::LoadU(d, scores + i), hn::Set(d, top)));
    if (i + kLanes > count) weight = hn::IfThenElseZero(hn::FirstN(d, count - i), weight);
    hn::StoreU(weight, d, scores + i);
    sums = hn::Add(sums, weight);
  }
  return {top, hn::GetLane(hn::SumOfLanes(d, sums))};
}

UnmaskedSpan find_unmasked_span(const float* mask, int64_t count, float gap) {
  const Floats d;
  const float least = largest(mask, count) - gap;
  const auto is_masked = [&](int64_t i)
                             HWY_ATTR { return hn::AllTrue(d, hn::Lt(hn::LoadU(d, mask + i), hn::Set(d, least))); };
  int64_t begin = 0;
  int64_t end = count;
  while (begin + kLanes <= end && is_masked(begin)) begin += kLanes;
  while (begin < end && mask[begin] < least) ++begin;
  while (begin + kLanes <= end && is_masked(end - kLanes)) end -= kLanes;
  while (begin < end && mask[end - 1] < least) --end;
  return {begin, end, std::max(largest(mask, begin), largest(mask + end, count - end))};
}

void scale_row(float* values, int64_t count, float factor) {
  const Floats d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(hn::Mul(hn::LoadU(d, values + i), hn::Set(d, factor)), d, values + i);
  for (; i < count; ++i) values[i] *= factor;
}

float find_max_squared_norm(const float* values, int64_t rows, int64_t stride, int64_t count) {
  const Floats d;
  auto top = hn::Zero(d);
  for (int64_t row = 0; row < rows; ++row, values += stride) {
    auto squares = hn::Zero(d);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes)
      squares = hn::MulAdd(hn::LoadU(d, values + i), hn::LoadU(d, values + i), squares);
    float rest = 0;
    for (; i < count; ++i) rest += values[i] * values[i];
    top = maximum(top, hn::Add(hn::SumOfLanes(d, squares), hn::Set(d, rest)));
  }
  return hn::GetLane(top);
}

// The loops over a panel, [position, query].

void mask_panel(OnlineSoftmax& softmax, float* scores, int64_t count, const float* bias, const float* mask) {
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

void panel_exp(OnlineSoftmax& softmax, float* scores, int64_t count, float* results, int64_t features) {
  const Floats d;
  for (int64_t lane = 0; lane < softmax.lanes; lane += kLanes) {
    // While a row has only scores of -inf, its weights are zero. If it ends so, the division by their sum gives NaN.
    const auto top = hn::Max(hn::LoadU(d, softmax.tops + lane), hn::Set(d, std::numeric_limits<float>::lowest()));
    const auto correction =
        features > 0 ? exp_nonpositive(d, hn::Sub(hn::LoadU(d, softmax.summed_tops + lane), top)) : hn::Zero(d);
    hn::StoreU(top, d, softmax.summed_tops + lane);
    for (int64_t i = lane; i < features * kWidth; i += kWidth)
      hn::Store(hn::Mul(hn::Load(d, results + i), correction), d, results + i);
    auto sum = hn::Zero(d);
#pragma GCC unroll 4
    for (int64_t i = lane; i < count * kWidth; i += kWidth) {
      const auto weight = exp_nonpositive(d, hn::Sub(hn::Load(d, scores + i), top));
      hn::Store(weight, d, scores + i);
      sum = hn::Add(sum, weight);
    }
    hn::StoreU(hn::MulAdd(hn::LoadU(d, softmax.sums + lane), correction, sum), d, softmax.sums + lane);
  }
}

void normalize_panel(const OnlineSoftmax& softmax, float* results, int64_t count) {
  const Floats d;
  for (int64_t lane = 0; lane < softmax.lanes; lane += kLanes) {
    const auto factor = hn::Div(hn::Set(d, 1.0F), hn::LoadU(d, softmax.sums + lane));
    for (int64_t i = lane; i < count * kWidth; i += kWidth)
      hn::Store(hn::Mul(hn::Load(d, results + i), factor), d, results + i);
  }
}

}  // namespace

SoftmaxKernels target_softmax_kernels() {
  return {.row_exp = &row_exp,
          .scale_row = &scale_row,
          .mask_panel = &mask_panel,
          .panel_exp = &panel_exp,
          .normalize_panel = &normalize_panel};
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(target_softmax_kernels);
HWY_EXPORT(find_unmasked_span);
HWY_EXPORT(find_max_squared_norm);

UnmaskedSpan find_unmasked(const float* mask, int64_t count, float gap) {
  return HWY_DYNAMIC_DISPATCH(find_unmasked_span)(mask, count, gap);
}

float max_squared_norm(const float* values, int64_t rows, int64_t stride, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(find_max_squared_norm)(values, rows, stride, count);
}

SoftmaxKernels softmax_kernels() { return HWY_DYNAMIC_DISPATCH(target_softmax_kernels)(); }

}  // namespace milrun::kernels
#endif
