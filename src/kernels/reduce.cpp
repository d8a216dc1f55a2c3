#include "kernels/reduce.h"

#include "kernels/scalar_reduce.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/lines-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using enum Reduction;

template <class Line>
HWY_INLINE typename Line::Stat first_fold(Reduction reduction, const Line& line) {
  switch (reduction) {
    case kSumOfSquares:
    case kL2Norm:
      return line.template fold<SumOfSquares>(Element());
    case kL1Norm:
      return line.template fold<Sum>([](LineVec x, int, int64_t) MILRUN_LAMBDA { return hn::Abs(x); });
    case kProduct:
      return line.template fold<Product>(Element());
    case kMax:
    case kArgMax:
    case kLogSumExp:
      return line.template fold<Maximum>(Element());
    case kMin:
    case kArgMin:
      return line.template fold<Minimum>(Element());
    default:
      return line.template fold<Sum>(Element());
  }
}

template <class Line>
HWY_INLINE typename Line::Stat finish(Reduction reduction, const Line& line, const typename Line::Stat first,
                                      int64_t length) {
  const LineTag d;
  switch (reduction) {
    case kMean:
      return line.stat([&](int k) MILRUN_LAMBDA { return hn::Div(first[k], splat(length)); });
    case kL2Norm:
      return line.stat([&](int k) MILRUN_LAMBDA { return hn::Sqrt(first[k]); });
    case kLogSum:
      return line.stat([&](int k) MILRUN_LAMBDA { return log(d, first[k]); });
    case kLogSumExp: {
      const auto sum = line.template fold<Sum>([&](LineVec x, int k, int64_t)
                                                   MILRUN_LAMBDA { return exp_nonpositive(d, hn::Sub(x, first[k])); });
      return line.stat([&](int k) MILRUN_LAMBDA {
        return hn::IfThenElse(hn::IsFinite(first[k]), hn::Add(first[k], log(d, sum[k])), first[k]);
      });
    }
    case kArgMax:
    case kArgMin: {
      const auto negated = line.template fold<AnyMaximum>([&](LineVec x, int k, int64_t i) MILRUN_LAMBDA {
        const auto is_match = hn::Or(hn::Eq(x, first[k]), hn::IsNaN(x));
        return hn::Neg(hn::IfThenElse(is_match, line.positions(i), splat(length)));
      });
      return line.stat([&](int k) MILRUN_LAMBDA {
        return hn::BitCast(d, hn::ConvertTo(hn::RebindToSigned<LineTag>(), hn::Neg(negated[k])));
      });
    }
    default:
      return first;
  }
}

}  // namespace

void reduce_batch(Reduction reduction, const LineBatch& batch) {
  walk(
      batch, LineResult::kOneValue, [&](const auto& line) MILRUN_LAMBDA { return first_fold(reduction, line); },
      [&](const auto& line, const auto& first) MILRUN_LAMBDA { return finish(reduction, line, first, batch.length); },
      [](const auto& line, const auto& /*first*/, const auto& result) MILRUN_LAMBDA { line.store(result); });
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(reduce_batch);

void reduce(const Context& context, Reduction reduction, const TensorRef& x, Axes axes, const TensorRef& out) {
  constexpr int64_t kExactPositions = 1 << 24;
  constexpr int kScalarCost = 8;
  if (x.count() == 0) {
    reduce_scalars(reduction, x.is_float(), {.count = out.count(), .out = out.words()});
    return;
  }
  const bool in_vectors =
      x.is_float() && (reduction < Reduction::kArgMax || slice_size(x.shape, axes) <= kExactPositions);
  const int cost = !in_vectors ? kScalarCost : reduction >= Reduction::kLogSumExp ? 4 : 1;
  for_each_batch(context, x, axes, LineResult::kOneValue, cost, out.words(), [&](const LineBatch& batch) {
    if (in_vectors) {
      HWY_DYNAMIC_DISPATCH(reduce_batch)(reduction, batch);
    } else {
      reduce_scalars(reduction, x.is_float(), batch);
    }
  });
}

}  // namespace milrun::kernels
#endif
