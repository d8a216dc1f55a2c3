// Softmax and the norms. Each takes three passes over a slice: two folds and a map, as slices-inl.h defines them.
#include "kernels/normalize.h"

#include "kernels/moments.h"
#include "kernels/slices.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/slices-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

void softmax_batch(const SliceBatch& batch) {
  const auto find_top = [](const auto& slice) MILRUN_LAMBDA { return slice.template fold<AnyMaximum>(Element()); };
  const auto find_scale = [](const auto& slice, const auto top) MILRUN_LAMBDA {
    const auto sum = slice.template fold<Sum, true>(
        [&](SliceVec x, int k, int64_t) MILRUN_LAMBDA { return exp_nonpositive(SliceTag(), hn::Sub(x, top[k])); });
    return slice.stat([&](int k) MILRUN_LAMBDA { return hn::Div(splat(1), sum[k]); });
  };
  const auto rescale = [](const auto& slice, const auto& /*top*/, const auto scale) MILRUN_LAMBDA {
    slice.template map<true>([&](SliceVec x, int k, int64_t) MILRUN_LAMBDA { return hn::Mul(x, scale[k]); });
  };
  walk(batch, SliceResult::kWholeSlice, find_top, find_scale, rescale);
}

void normalize_batch(const SliceBatch& batch, const Norm& settings) {
  const Norm norm = settings;
  const SliceVec length = splat(batch.length);
  const SliceVec share = splat(1 / norm.divisor);
  const auto zeros = [](const auto& slice)
                         MILRUN_LAMBDA { return slice.stat([](int) MILRUN_LAMBDA { return splat(0); }); };
  const auto find_mean = [&](const auto& slice) MILRUN_LAMBDA {
    if (!norm.centered) return zeros(slice);
    const auto sum = slice.template fold<Sum>(Element());
    return slice.stat([&](int k) MILRUN_LAMBDA { return hn::Div(sum[k], length); });
  };
  const auto find_scale = [&](const auto& slice, const auto mean) MILRUN_LAMBDA {
    const auto squares = slice.template fold<SumOfSquares>([&](SliceVec x, int k, int64_t)
                                                               MILRUN_LAMBDA { return hn::Sub(x, mean[k]); });
    return slice.stat([&](int k) MILRUN_LAMBDA {
      return hn::Div(splat(1), hn::Sqrt(hn::MulAdd(squares[k], share, splat(norm.epsilon))));
    });
  };
  const auto rescale = [&](const auto& slice, const auto mean, auto scale) MILRUN_LAMBDA {
    const auto scaled = [&](SliceVec x, int k) MILRUN_LAMBDA { return hn::Mul(hn::Sub(x, mean[k]), scale[k]); };
    if (norm.channels != 0 || norm.gamma == nullptr) {
      if (norm.gamma != nullptr) {
        const auto gamma = slice.per_slice(norm.gamma, norm.channels);
        scale = slice.stat([&](int k) MILRUN_LAMBDA { return hn::Mul(scale[k], gamma[k]); });
      }
      const bool shifts_positions = norm.beta != nullptr && norm.channels == 0;
      const auto beta =
          norm.beta != nullptr && !shifts_positions ? slice.per_slice(norm.beta, norm.channels) : zeros(slice);
      slice.map([&](SliceVec x, int k, int64_t i) MILRUN_LAMBDA {
        return hn::Add(scaled(x, k), shifts_positions ? slice.per_position(norm.beta, i) : beta[k]);
      });
    } else if (norm.beta == nullptr) {
      slice.map([&](SliceVec x, int k, int64_t i)
                    MILRUN_LAMBDA { return hn::Mul(scaled(x, k), slice.per_position(norm.gamma, i)); });
    } else {
      slice.map([&](SliceVec x, int k, int64_t i) MILRUN_LAMBDA {
        return hn::MulAdd(scaled(x, k), slice.per_position(norm.gamma, i), slice.per_position(norm.beta, i));
      });
    }
  };
  walk(batch, SliceResult::kWholeSlice, find_mean, find_scale, rescale);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(softmax_batch);
HWY_EXPORT(normalize_batch);

void softmax(const Context& context, const TensorRef& x, Axes axes, float* out) {
  constexpr int kCost = 6;
  if (x.count() == 0) return;
  for_each_batch(context, x, axes, SliceResult::kWholeSlice, kCost, reinterpret_cast<Word*>(out),
                 [](const SliceBatch& batch) { HWY_DYNAMIC_DISPATCH(softmax_batch)(batch); });
}

void normalize(const Context& context, const TensorRef& x, Axes axes, const Norm& norm, float* out) {
  constexpr int kCost = 3;
  if (x.count() == 0) return;
  const bool is_per_slice = norm.channels != 0 || (norm.gamma == nullptr && norm.beta == nullptr);
  if (const auto form = norm.centered && is_per_slice ? as_channel_groups(x, axes) : std::nullopt)
    return normalize_groups(context, *form, x.floats(), norm, out);
  for_each_batch(context, x, axes, SliceResult::kWholeSlice, kCost, reinterpret_cast<Word*>(out),
                 [&](const SliceBatch& batch) { HWY_DYNAMIC_DISPATCH(normalize_batch)(batch, norm); });
}

}  // namespace milrun::kernels
#endif
