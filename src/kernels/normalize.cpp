#include "kernels/normalize.h"

#include "kernels/lines.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/lines-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

void softmax_batch(const LineBatch& batch) {
  const auto find_top = [](const auto& line) MILRUN_LAMBDA { return line.template fold<AnyMaximum>(Element()); };
  const auto find_scale = [](const auto& line, const auto top) MILRUN_LAMBDA {
    const auto sum = line.template fold<Sum, true>(
        [&](LineVec x, int k, int64_t) MILRUN_LAMBDA { return exp_nonpositive(LineTag(), hn::Sub(x, top[k])); });
    return line.stat([&](int k) MILRUN_LAMBDA { return hn::Div(splat(1), sum[k]); });
  };
  const auto rescale = [](const auto& line, const auto& /*top*/, const auto scale) MILRUN_LAMBDA {
    line.template map<true>([&](LineVec x, int k, int64_t) MILRUN_LAMBDA { return hn::Mul(x, scale[k]); });
  };
  walk(batch, LineResult::kWholeLine, find_top, find_scale, rescale);
}

void normalize_batch(const LineBatch& batch, const Norm& settings) {
  const Norm norm = settings;
  const LineVec length = splat(batch.length);
  const LineVec share = splat(1 / norm.divisor);
  const auto zeros = [](const auto& line)
                         MILRUN_LAMBDA { return line.stat([](int) MILRUN_LAMBDA { return splat(0); }); };
  const auto find_mean = [&](const auto& line) MILRUN_LAMBDA {
    if (!norm.centered) return zeros(line);
    const auto sum = line.template fold<Sum>(Element());
    return line.stat([&](int k) MILRUN_LAMBDA { return hn::Div(sum[k], length); });
  };
  const auto find_scale = [&](const auto& line, const auto mean) MILRUN_LAMBDA {
    const auto squares =
        line.template fold<SumOfSquares>([&](LineVec x, int k, int64_t) MILRUN_LAMBDA { return hn::Sub(x, mean[k]); });
    return line.stat([&](int k) MILRUN_LAMBDA {
      return hn::Div(splat(1), hn::Sqrt(hn::MulAdd(squares[k], share, splat(norm.epsilon))));
    });
  };
  const auto rescale = [&](const auto& line, const auto mean, auto scale) MILRUN_LAMBDA {
    const auto scaled = [&](LineVec x, int k) MILRUN_LAMBDA { return hn::Mul(hn::Sub(x, mean[k]), scale[k]); };
    if (norm.channels != 0 || norm.gamma == nullptr) {
      if (norm.gamma != nullptr) {
        const auto gamma = line.per_line(norm.gamma, norm.channels);
        scale = line.stat([&](int k) MILRUN_LAMBDA { return hn::Mul(scale[k], gamma[k]); });
      }
      const bool shifts_positions = norm.beta != nullptr && norm.channels == 0;
      const auto beta =
          norm.beta != nullptr && !shifts_positions ? line.per_line(norm.beta, norm.channels) : zeros(line);
      line.map([&](LineVec x, int k, int64_t i) MILRUN_LAMBDA {
        return hn::Add(scaled(x, k), shifts_positions ? line.per_position(norm.beta, i) : beta[k]);
      });
    } else if (norm.beta == nullptr) {
      line.map([&](LineVec x, int k, int64_t i)
                   MILRUN_LAMBDA { return hn::Mul(scaled(x, k), line.per_position(norm.gamma, i)); });
    } else {
      line.map([&](LineVec x, int k, int64_t i) MILRUN_LAMBDA {
        return hn::MulAdd(scaled(x, k), line.per_position(norm.gamma, i), line.per_position(norm.beta, i));
      });
    }
  };
  walk(batch, LineResult::kWholeLine, find_mean, find_scale, rescale);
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
