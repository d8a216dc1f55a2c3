// Applies a Clamp to sums that are still in registers.
#if defined(MILRUN_KERNELS_CLAMP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_CLAMP_INL_H
#undef MILRUN_KERNELS_CLAMP_INL_H
#else
#define MILRUN_KERNELS_CLAMP_INL_H
#endif

#include "kernels/math-inl.h"
#include "kernels/matmul.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

template <int kCount>
HWY_INLINE void apply_clamp(const Clamp& clamp, hn::Vec<hn::ScalableTag<float>>* values) {
  const hn::ScalableTag<float> d;
  const auto low = hn::Set(d, clamp.low);
  const auto high = hn::Set(d, clamp.high);
  if (clamp.inverse_step == 0) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) values[i] = at_most(at_least(values[i], low), high);
    return;
  }
  const auto inverse = hn::Set(d, clamp.inverse_step);
  const auto of_nan = hn::Set(d, clamp.level_of_nan);
  const auto scale = hn::Set(d, clamp.scale);
  const auto rounder = hn::Set(d, math::kRounder);
#pragma GCC unroll 24
  for (int i = 0; i < kCount; ++i) {
    const auto bounded = hn::Min(hn::Max(hn::Mul(values[i], inverse), low), high);
    const auto level = hn::IfThenElse(hn::IsNaN(values[i]), of_nan, bounded);
    values[i] = hn::Mul(hn::Sub(hn::Add(level, rounder), rounder), scale);
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
