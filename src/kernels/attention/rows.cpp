#include "kernels/attention/rows.h"

#include <algorithm>
#include <limits>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention/mask-inl.h"
#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using OneFloat = hn::CappedTag<float, 1>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr float kInf = std::numeric_limits<float>::infinity();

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

Weights weigh(float* scores, int64_t count, const float* bias, float scale, const float* mask, float highest_fill) {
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
  const auto is_dead = [&](int64_t i)
                           HWY_ATTR { return hn::AllTrue(d, hn::Lt(hn::LoadU(d, mask + i), hn::Set(d, least))); };
  int64_t begin = 0;
  int64_t end = count;
  while (begin + kLanes <= end && is_dead(begin)) begin += kLanes;
  while (begin < end && mask[begin] < least) ++begin;
  while (begin + kLanes <= end && is_dead(end - kLanes)) end -= kLanes;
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

}  // namespace

AttentionRowKernels row_kernels() { return {&weigh, &scale_row}; }

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(row_kernels);
HWY_EXPORT(find_unmasked_span);
HWY_EXPORT(find_max_squared_norm);

UnmaskedSpan find_unmasked(const float* mask, int64_t count, float gap) {
  return HWY_DYNAMIC_DISPATCH(find_unmasked_span)(mask, count, gap);
}

float max_squared_norm(const float* values, int64_t rows, int64_t stride, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(find_max_squared_norm)(values, rows, stride, count);
}

AttentionRowKernels attention_row_kernels() { return HWY_DYNAMIC_DISPATCH(row_kernels)(); }

}  // namespace milrun::kernels
#endif
