// Two ways to walk slices with vectors, with one interface, so that each algorithm is written once: along a row, and
// across a strip of columns. What is known about a slice (its sum, its maximum) is a `Stat`. Algorithms look one up
// with the `k` that their callbacks receive, and get a vector that matches the lanes they are working on.
#if defined(MILRUN_KERNELS_SLICES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_SLICES_INL_H
#undef MILRUN_KERNELS_SLICES_INL_H
#else
#define MILRUN_KERNELS_SLICES_INL_H
#endif

#include "kernels/math-inl.h"
#include "kernels/slices.h"

/// Lambdas do not take the target from their namespace, and these must vanish into their loops.
#undef MILRUN_LAMBDA
#define MILRUN_LAMBDA HWY_ATTR __attribute__((always_inline))

/// On Highway's portable target, inlining every fold adds half to the time that reduce.cpp takes to compile.
#undef MILRUN_FOLD
#if HWY_TARGET == HWY_EMU128
#define MILRUN_FOLD HWY_NOINLINE
#else
#define MILRUN_FOLD HWY_INLINE
#endif

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

using SliceTag = hn::CappedTag<float, kMinSlices>;
using SliceVec = hn::Vec<SliceTag>;
inline constexpr int64_t kSliceLanes = hn::MaxLanes(SliceTag());

/// A float sum takes at most this many terms before it is added to the total, so that long sums stay accurate.
inline constexpr int64_t kFoldBlock = 512;

HWY_INLINE SliceVec splat(float value) { return hn::Set(SliceTag(), value); }

struct Sum {
  static constexpr float kIdentity = 0;
  static HWY_INLINE SliceVec combine(SliceVec a, SliceVec b) { return hn::Add(a, b); }
};
struct SumOfSquares : Sum {};
struct Product {
  static constexpr float kIdentity = 1;
  static HWY_INLINE SliceVec combine(SliceVec a, SliceVec b) { return hn::Mul(a, b); }
};
struct Maximum {
  static constexpr float kIdentity = -std::numeric_limits<float>::infinity();
  static HWY_INLINE SliceVec combine(SliceVec a, SliceVec b) { return maximum(a, b); }
};
struct Minimum {
  static constexpr float kIdentity = std::numeric_limits<float>::infinity();
  static HWY_INLINE SliceVec combine(SliceVec a, SliceVec b) { return minimum(a, b); }
};
/// Quicker than Maximum, for where a NaN shows up later anyway.
struct AnyMaximum {
  static constexpr float kIdentity = Maximum::kIdentity;
  static HWY_INLINE SliceVec combine(SliceVec a, SliceVec b) { return hn::Max(a, b); }
};

/// Takes one more term into a partial result.
template <class Fold>
HWY_INLINE SliceVec take(SliceVec partial, SliceVec term) {
  if constexpr (std::is_same_v<Fold, SumOfSquares>) return hn::MulAdd(term, term, partial);
  return Fold::combine(partial, term);
}

/// Combines all lanes, and gives the result in each.
template <class Fold, class D>
HWY_INLINE SliceVec across_lanes([[maybe_unused]] D d, hn::Vec<D> x) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(D()) > 8) x = Fold::combine(x, hn::Reverse(d, x));
  if constexpr (hn::MaxLanes(D()) > 4) x = Fold::combine(x, hn::Reverse8(d, x));
  x = Fold::combine(x, hn::Shuffle1032(x));
  x = Fold::combine(x, hn::Shuffle2301(x));
#endif
  return x;
}

class Row {
 public:
  struct Stat {
    SliceVec value;
    HWY_INLINE SliceVec operator[](int /*k*/) const { return value; }
  };

  Row(const SliceBatch& batch, int64_t slice, int64_t out_length)
      : number_(batch.first + slice),
        length_(batch.length),
        in_(reinterpret_cast<const float*>(batch.in) + slice * batch.slice_stride),
        out_(reinterpret_cast<float*>(batch.out) + slice * out_length) {}

  /// Folds term(x, k, i) over the slice, where `i` is the position of x's first lane. With kKeep, the terms also become
  /// the slice's results.
  template <class Fold, bool kKeep = false, class Term>
  MILRUN_FOLD Stat fold(const Term& term) const {
    const SliceTag d;
    const auto at = [&](int64_t i) MILRUN_LAMBDA {
      const SliceVec value = term(hn::LoadU(d, in_ + i), 0, i);
      if constexpr (kKeep) hn::StoreU(value, d, out_ + i);
      return value;
    };
    const SliceVec identity = splat(Fold::kIdentity);
    SliceVec total = identity;
    int64_t i = 0;
    while (i + 4 * kSliceLanes <= length_) {
      // Four chains hide the latency of `combine`.
      SliceVec parts[4] = {identity, identity, identity, identity};
      for (const int64_t end = HWY_MIN(length_, i + kFoldBlock * kSliceLanes); i + 4 * kSliceLanes <= end;) {
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j, i += kSliceLanes) parts[j] = take<Fold>(parts[j], at(i));
      }
      total = Fold::combine(total, Fold::combine(Fold::combine(parts[0], parts[1]), Fold::combine(parts[2], parts[3])));
    }
    for (; i + kSliceLanes <= length_; i += kSliceLanes) total = take<Fold>(total, at(i));
    if (i < length_) {
      // The last vector overlaps the one before it, and those lanes must not count twice.
      const int64_t start = length_ - kSliceLanes;
      total = take<Fold>(total, hn::IfThenElse(hn::FirstN(d, i - start), identity, at(start)));
    }
    return {across_lanes<Fold>(d, total)};
  }

  /// Sets the results to result(x, k, i). With kKept, x is what `fold` kept there.
  template <bool kKept = false, class Result>
  HWY_INLINE void map(const Result& result) const {
    const SliceTag d;
    const float* in = kKept ? out_ : in_;
    const int64_t last = length_ - kSliceLanes;
    const SliceVec tail = result(hn::LoadU(d, in + last), 0, last);
#pragma GCC unroll 2
    for (int64_t i = 0; i < last; i += kSliceLanes) hn::StoreU(result(hn::LoadU(d, in + i), 0, i), d, out_ + i);
    hn::StoreU(tail, d, out_ + last);
  }

  /// The Stat whose vectors are value(k).
  template <class Value>
  HWY_INLINE Stat stat(const Value& value) const {
    return {value(0)};
  }
  /// The Stat that is values[slice % period] for each slice.
  HWY_INLINE Stat per_slice(const float* values, int64_t period) const { return {splat(values[number_ % period])}; }
  /// The entries of `values` for the lanes at position i.
  static HWY_INLINE SliceVec per_position(const float* values, int64_t i) { return hn::LoadU(SliceTag(), values + i); }
  /// The positions of those lanes.
  static HWY_INLINE SliceVec positions(int64_t i) { return hn::Add(hn::Iota(SliceTag(), 0), splat(i)); }
  /// Gives a reduction's result.
  HWY_INLINE void store(const Stat& stat) const { *out_ = hn::GetLane(stat.value); }

 private:
  int64_t number_;
  int64_t length_;
  const float* in_;
  float* out_;
};

/// Four vectors side by side, which overlap if the strip is narrower than that.
class Strip {
 public:
  static constexpr int kVectors = 4;

  struct Stat {
    SliceVec values[kVectors];
    HWY_INLINE SliceVec operator[](int k) const { return values[k]; }
  };

  Strip(const SliceBatch& batch, int64_t begin, int64_t end) : batch_(batch) {
    for (int k = 0; k < kVectors; ++k) columns_[k] = HWY_MIN(begin + k * kSliceLanes, end - kSliceLanes);
  }

  template <class Fold, bool kKeep = false, class Term>
  MILRUN_FOLD Stat fold(const Term& term) const {
    const SliceTag d;
    const SliceVec identity = splat(Fold::kIdentity);
    Stat total{{identity, identity, identity, identity}};
    for (int64_t i = 0; i < batch_.length;) {
      SliceVec parts[kVectors] = {identity, identity, identity, identity};
      for (const int64_t end = HWY_MIN(batch_.length, i + kFoldBlock); i < end; ++i) {
#pragma GCC unroll 4
        for (int k = 0; k < kVectors; ++k) {
          const SliceVec value = term(hn::LoadU(d, in(i, k)), k, i);
          if constexpr (kKeep) hn::StoreU(value, d, out(i, k));
          parts[k] = take<Fold>(parts[k], value);
        }
      }
#pragma GCC unroll 4
      for (int k = 0; k < kVectors; ++k) total.values[k] = Fold::combine(total[k], parts[k]);
    }
    return total;
  }

  template <bool kKept = false, class Result>
  HWY_INLINE void map(const Result& result) const {
    const SliceTag d;
    for (int64_t i = 0; i < batch_.length; ++i) {
      SliceVec results[kVectors];
#pragma GCC unroll 4
      for (int k = 0; k < kVectors; ++k) results[k] = result(hn::LoadU(d, kKept ? out(i, k) : in(i, k)), k, i);
#pragma GCC unroll 4
      for (int k = 0; k < kVectors; ++k) hn::StoreU(results[k], d, out(i, k));
    }
  }

  template <class Value>
  HWY_INLINE Stat stat(const Value& value) const {
    return {{value(0), value(1), value(2), value(3)}};
  }
  HWY_INLINE Stat per_slice(const float* values, int64_t period) const {
    return stat([&](int k) HWY_ATTR {
      float lanes[kSliceLanes];
      int64_t index = (batch_.first + columns_[k]) % period;
      for (float& lane : lanes) {
        lane = values[index];
        index = index + 1 == period ? 0 : index + 1;
      }
      return hn::LoadU(SliceTag(), lanes);
    });
  }
  static HWY_INLINE SliceVec per_position(const float* values, int64_t i) { return splat(values[i]); }
  static HWY_INLINE SliceVec positions(int64_t i) { return splat(i); }
  HWY_INLINE void store(const Stat& stat) const {
    for (int k = 0; k < kVectors; ++k) hn::StoreU(stat[k], SliceTag(), out(0, k));
  }

 private:
  HWY_INLINE const float* in(int64_t i, int k) const {
    return reinterpret_cast<const float*>(batch_.in) + i * batch_.stride + columns_[k];
  }
  HWY_INLINE float* out(int64_t i, int k) const {
    return reinterpret_cast<float*>(batch_.out) + i * batch_.out_stride + columns_[k];
  }

  SliceBatch batch_;
  int64_t columns_[kVectors];
};

/// Covers the batch with Rows or Strips, and runs three stages on each: a = first(slice), b = second(slice, a), and
/// third(slice, a, b). A stage ends in a reduction across lanes and often a division, which have a long latency. So
/// short rows go through each stage in groups, and the CPU overlaps those of different rows.
template <class First, class Second, class Third>
HWY_INLINE void walk(const SliceBatch& batch, SliceResult result, const First& first, const Second& second,
                     const Third& third) {
  if (!batch.has_rows()) {
    for (int64_t begin = 0; begin < batch.count; begin += Strip::kVectors * kSliceLanes) {
      const Strip strip(batch, begin, HWY_MIN(batch.count, begin + Strip::kVectors * kSliceLanes));
      const Strip::Stat a = first(strip);
      third(strip, a, second(strip, a));
    }
    return;
  }
  constexpr int64_t kMaxGroup = 16;
  constexpr int64_t kGroupWords = 2048;  // With its results, half of the L1 cache.
  const int64_t group = HWY_MIN(kMaxGroup, ceil_div(kGroupWords, batch.length));
  const int64_t out_length = result == SliceResult::kOneValue ? 1 : batch.length;
  for (int64_t begin = 0; begin < batch.count; begin += group) {
    const int64_t rows = HWY_MIN(group, batch.count - begin);
    SliceVec a[kMaxGroup];
    SliceVec b[kMaxGroup];
    for (int64_t i = 0; i < rows; ++i) a[i] = first(Row(batch, begin + i, out_length)).value;
    for (int64_t i = 0; i < rows; ++i) b[i] = second(Row(batch, begin + i, out_length), Row::Stat{a[i]}).value;
    for (int64_t i = 0; i < rows; ++i) third(Row(batch, begin + i, out_length), Row::Stat{a[i]}, Row::Stat{b[i]});
  }
}

/// The term that is the element itself.
struct Element {
  HWY_INLINE SliceVec operator()(SliceVec x, int /*k*/, int64_t /*i*/) const { return x; }
};

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
