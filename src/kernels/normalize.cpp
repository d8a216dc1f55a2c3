#include "kernels/normalize.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/lines-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

void softmax_batch(const LineBatch& batch) {
  walk(batch, LineResult::kWholeLine, [](const auto& line) MILRUN_LAMBDA {
    const auto top = line.template fold<AnyMaximum>(Element());
    const auto sum = line.template fold<Sum, true>(
        [&](LineVec x, int k, int64_t) MILRUN_LAMBDA { return exp_nonpositive(LineTag(), hn::Sub(x, top[k])); });
    const auto scale = line.stat([&](int k) MILRUN_LAMBDA { return hn::Div(splat(1), sum[k]); });
    line.template map<true>([&](LineVec x, int k, int64_t) MILRUN_LAMBDA { return hn::Mul(x, scale[k]); });
  });
}

void normalize_batch(const LineBatch& batch, const Norm& settings) {
  const Norm norm = settings;
  const LineVec length = splat(batch.length);
  const LineVec share = splat(1 / norm.divisor);
  walk(batch, LineResult::kWholeLine, [&](const auto& line) MILRUN_LAMBDA {
    const auto zero = line.stat([](int) MILRUN_LAMBDA { return splat(0); });
    auto mean = zero;
    if (norm.centered) {
      const auto sum = line.template fold<Sum>(Element());
      mean = line.stat([&](int k) MILRUN_LAMBDA { return hn::Div(sum[k], length); });
    }
    const auto squares = line.template fold<Sum>(
        [&](LineVec x, int k, int64_t) MILRUN_LAMBDA { return hn::Mul(hn::Sub(x, mean[k]), hn::Sub(x, mean[k])); });
    auto scale = line.stat([&](int k) MILRUN_LAMBDA {
      return hn::Div(splat(1), hn::Sqrt(hn::MulAdd(squares[k], share, splat(norm.epsilon))));
    });
    const auto scaled = [&](LineVec x, int k) MILRUN_LAMBDA { return hn::Mul(hn::Sub(x, mean[k]), scale[k]); };
    if (norm.channels != 0 || (norm.gamma == nullptr && norm.beta == nullptr)) {
      if (norm.gamma != nullptr) {
        const auto gamma = line.per_line(norm.gamma, norm.channels);
        scale = line.stat([&](int k) MILRUN_LAMBDA { return hn::Mul(scale[k], gamma[k]); });
      }
      const auto beta = norm.beta != nullptr ? line.per_line(norm.beta, norm.channels) : zero;
      line.map([&](LineVec x, int k, int64_t) MILRUN_LAMBDA { return hn::Add(scaled(x, k), beta[k]); });
    } else if (norm.beta == nullptr) {
      line.map([&](LineVec x, int k, int64_t i)
                   MILRUN_LAMBDA { return hn::Mul(scaled(x, k), line.per_position(norm.gamma, i)); });
    } else {
      line.map([&](LineVec x, int k, int64_t i) MILRUN_LAMBDA {
        const LineVec gamma = norm.gamma != nullptr ? line.per_position(norm.gamma, i) : splat(1);
        return hn::MulAdd(scaled(x, k), gamma, line.per_position(norm.beta, i));
      });
    }
  });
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
  for_each_batch(context, x, axes, LineResult::kWholeLine, kCost, reinterpret_cast<Word*>(out),
                 [](const LineBatch& batch) { HWY_DYNAMIC_DISPATCH(softmax_batch)(batch); });
}

void normalize(const Context& context, const TensorRef& x, Axes axes, const Norm& norm, float* out) {
  constexpr int kCost = 3;
  if (x.count() == 0) return;
  for_each_batch(context, x, axes, LineResult::kWholeLine, kCost, reinterpret_cast<Word*>(out),
                 [&](const LineBatch& batch) { HWY_DYNAMIC_DISPATCH(normalize_batch)(batch, norm); });
}

}  // namespace milrun::kernels
#endif
