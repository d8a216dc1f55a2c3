// Floats are reduced with vectors, by the folds of slices-inl.h. A scalar loop does what those cannot do exactly:
// integers, empty slices, and an argmax over more than 2^24 positions.
#include "kernels/reduce.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/moments.h"
#include "kernels/slices.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/slices-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using enum Reduction;

template <class Slice>
HWY_INLINE typename Slice::Stat first_fold(Reduction reduction, const Slice& slice) {
  switch (reduction) {
    case kSumOfSquares:
    case kL2Norm:
      return slice.template fold<SumOfSquares>(Element());
    case kL1Norm:
      return slice.template fold<Sum>([](SliceVec x, int, int64_t) MILRUN_LAMBDA { return hn::Abs(x); });
    case kProduct:
      return slice.template fold<Product>(Element());
    case kMax:
    case kArgMax:
    case kLogSumExp:
      return slice.template fold<Maximum>(Element());
    case kMin:
    case kArgMin:
      return slice.template fold<Minimum>(Element());
    default:
      return slice.template fold<Sum>(Element());
  }
}

template <class Slice>
HWY_INLINE typename Slice::Stat finish(Reduction reduction, const Slice& slice, const typename Slice::Stat first,
                                       int64_t length) {
  const SliceTag d;
  switch (reduction) {
    case kMean:
      return slice.stat([&](int k) MILRUN_LAMBDA { return hn::Div(first[k], splat(length)); });
    case kL2Norm:
      return slice.stat([&](int k) MILRUN_LAMBDA { return hn::Sqrt(first[k]); });
    case kLogSum:
      return slice.stat([&](int k) MILRUN_LAMBDA { return log(d, first[k]); });
    case kLogSumExp: {
      const auto sum = slice.template fold<Sum>([&](SliceVec x, int k, int64_t)
                                                    MILRUN_LAMBDA { return exp_nonpositive(d, hn::Sub(x, first[k])); });
      return slice.stat([&](int k) MILRUN_LAMBDA {
        return hn::IfThenElse(hn::IsFinite(first[k]), hn::Add(first[k], log(d, sum[k])), first[k]);
      });
    }
    case kArgMax:
    case kArgMin: {
      const auto negated = slice.template fold<AnyMaximum>([&](SliceVec x, int k, int64_t i) MILRUN_LAMBDA {
        const auto is_match = hn::Or(hn::Eq(x, first[k]), hn::IsNaN(x));
        return hn::Neg(hn::IfThenElse(is_match, slice.positions(i), splat(length)));
      });
      return slice.stat([&](int k) MILRUN_LAMBDA {
        return hn::BitCast(d, hn::ConvertTo(hn::RebindToSigned<SliceTag>(), hn::Neg(negated[k])));
      });
    }
    default:
      return first;
  }
}

}  // namespace

void reduce_batch(Reduction reduction, const SliceBatch& batch) {
  walk(
      batch, SliceResult::kOneValue, [&](const auto& slice) MILRUN_LAMBDA { return first_fold(reduction, slice); },
      [&](const auto& slice, const auto& first) MILRUN_LAMBDA { return finish(reduction, slice, first, batch.length); },
      [](const auto& slice, const auto& /*first*/, const auto& result) MILRUN_LAMBDA { slice.store(result); });
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

namespace {

HWY_EXPORT(reduce_batch);

template <class T>
struct ScalarSlice {
  const T* data;
  int64_t length;
  int64_t stride;

  T operator[](int64_t i) const { return data[i * stride]; }

  template <class Total, class Term>
  Total sum(const Term& term) const {
    Total total = 0;
    for (int64_t i = 0; i < length; ++i) total += term(static_cast<Total>((*this)[i]));
    return total;
  }

  int64_t find_extreme(bool is_max) const {
    int64_t best = 0;
    for (int64_t i = 1; i < length && !std::isnan((*this)[best]); ++i) {
      if (!(is_max ? (*this)[i] <= (*this)[best] : (*this)[i] >= (*this)[best])) best = i;
    }
    return best;
  }

  double extreme(bool is_max) const {
    constexpr double kInf = std::numeric_limits<double>::infinity();
    return length > 0 ? (*this)[find_extreme(is_max)] : is_max ? -kInf : kInf;
  }
};

template <class T>
Word to_word(double value) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<Word>(static_cast<float>(value));
  return std::isnan(value) ? 0 : static_cast<int32_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX));
}

template <class T>
Word reduce_slice(Reduction reduction, const ScalarSlice<T>& slice) {
  // Unsigned words wrap where signed ones may not.
  using Total = std::conditional_t<std::is_same_v<T, float>, float, Word>;
  const auto same = [](auto x) { return x; };
  const auto square = [](auto x) { return x * x; };
  switch (reduction) {
    case Reduction::kSum:
      return std::bit_cast<Word>(slice.template sum<Total>(same));
    case Reduction::kMean:
      return to_word<T>(slice.template sum<double>(same) / static_cast<double>(slice.length));
    case Reduction::kLogSum:
      return to_word<T>(std::log(slice.template sum<double>(same)));
    case Reduction::kSumOfSquares:
      return std::bit_cast<Word>(slice.template sum<Total>(square));
    case Reduction::kL2Norm:
      return to_word<T>(std::sqrt(slice.template sum<double>(square)));
    case Reduction::kL1Norm:
      return std::bit_cast<Word>(slice.template sum<Total>([](Total x) { return static_cast<T>(x) < 0 ? -x : x; }));
    case Reduction::kProduct: {
      Total product = 1;
      for (int64_t i = 0; i < slice.length; ++i) product *= static_cast<Total>(slice[i]);
      return std::bit_cast<Word>(product);
    }
    case Reduction::kMax:
    case Reduction::kMin:
      return to_word<T>(slice.extreme(reduction == Reduction::kMax));
    case Reduction::kLogSumExp: {
      const double top = slice.extreme(true);
      return to_word<T>(top + std::log(slice.template sum<double>([&](double x) { return std::exp(x - top); })));
    }
    default:
      return slice.find_extreme(reduction == Reduction::kArgMax);
  }
}

template <class T>
void reduce_slices(Reduction reduction, const SliceBatch& batch) {
  const auto* data = reinterpret_cast<const T*>(batch.in);
  for (int64_t i = 0; i < batch.count; ++i) {
    batch.out[i] = reduce_slice(reduction, ScalarSlice<T>{data + i * batch.slice_stride, batch.length, batch.stride});
  }
}

/// Reduces an element at a time. The batch may have any sizes and strides.
void reduce_scalars(Reduction reduction, bool is_float, const SliceBatch& batch) {
  (is_float ? reduce_slices<float> : reduce_slices<int32_t>)(reduction, batch);
}

}  // namespace

void reduce(const Context& context, Reduction reduction, const TensorRef& x, Axes axes, const TensorRef& out) {
  constexpr int64_t kExactPositions = 1 << 24;
  constexpr int kScalarCost = 8;
  if (x.count() == 0) {
    reduce_scalars(reduction, x.is_float(), {.count = out.count(), .out = out.words()});
    return;
  }
  if (const auto form = reduction == Reduction::kMean ? as_channel_groups(x, axes) : std::nullopt)
    return mean_of_groups(context, *form, x.floats(), out.floats());
  const bool in_vectors =
      x.is_float() && (reduction < Reduction::kArgMax || slice_size(x.shape, axes) <= kExactPositions);
  const int cost = !in_vectors ? kScalarCost : reduction >= Reduction::kLogSumExp ? 4 : 1;
  for_each_batch(context, x, axes, SliceResult::kOneValue, cost, out.words(), [&](const SliceBatch& batch) {
    if (in_vectors) {
      HWY_DYNAMIC_DISPATCH(reduce_batch)(reduction, batch);
    } else {
      reduce_scalars(reduction, x.is_float(), batch);
    }
  });
}

}  // namespace milrun::kernels
#endif
