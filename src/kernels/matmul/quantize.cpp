#include "kernels/matmul/quantize.h"

#include <algorithm>
#include <bit>

#include "kernels/matmul/micro_kernels.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/quantize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/quantize-inl.h"
#include "kernels/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace {

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<std::int16_t, Floats>;
using FloatVector = hn::Vec<Floats>;
using IntVector = hn::Vec<Ints>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
/// Rows are worked on four at a time, so that they share the reductions across lanes.
constexpr int kFour = 4;
/// Its reciprocal is finite.
constexpr float kLeastScale = 1e-30F;

struct Adding {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Add(a, b);
  }
};

struct Larger {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Max(a, b);
  }
};

template <class D, class Combine>
HWY_INLINE auto fold_blocks(D /*d*/, hn::Vec<D> values, Combine combine) {
  if constexpr (hn::MaxLanes(D()) == kFour) {
    return values;
  } else {
    const hn::Half<D> half;
    return fold_blocks(half, combine(hn::LowerHalf(half, values), hn::UpperHalf(half, values)), combine);
  }
}

/// Combines all lanes of each of four vectors, and gives the four results.
template <class D, class Combine>
HWY_INLINE auto fold_four(D d, const hn::Vec<D>* rows, Combine combine) {
  const hn::Repartition<std::uint64_t, D> pairs;
  const auto fold_two = [&](hn::Vec<D> a, hn::Vec<D> b) HWY_ATTR {
    return hn::BitCast(pairs, combine(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b)));
  };
  const auto first = fold_two(rows[0], rows[1]);
  const auto second = fold_two(rows[2], rows[3]);
  return fold_blocks(d,
                     combine(hn::BitCast(d, hn::InterleaveLower(pairs, first, second)),
                             hn::BitCast(d, hn::InterleaveUpper(pairs, first, second))),
                     combine);
}

template <class D>
HWY_INLINE void store_rows(D d, hn::Vec<D> values, int64_t rows, hn::TFromD<D>* to) {
  if (HWY_LIKELY(rows >= kFour)) return hn::StoreU(values, d, to);
  hn::TFromD<D> lanes[kFour];
  hn::StoreU(values, d, lanes);
  for (int i = 0; i < kFour - 1; ++i) to[std::min<int64_t>(i, rows - 1)] = lanes[std::min<int64_t>(i, rows - 1)];
}

template <class D>
HWY_INLINE hn::Vec<D> scale_of(D d, hn::Vec<D> squares, hn::Vec<D> peak, float largest) {
  const auto scale =
      hn::Max(hn::Mul(hn::Sqrt(squares), hn::Set(d, 1 / kInt16Length)), hn::Mul(peak, hn::Set(d, 1 / largest)));
  return hn::IfThenZeroElse(hn::Eq(peak, hn::Zero(d)), hn::Max(scale, hn::Set(d, kLeastScale)));
}

[[maybe_unused]] HWY_INLINE IntVector add_dot_products(FloatVector a, FloatVector b, IntVector sums) {
  auto odd = hn::Zero(Ints());
  sums = hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(Shorts(), a), hn::BitCast(Shorts(), b), sums, odd);
  return hn::RearrangeToOddPlusEven(sums, odd);
}

/// The integer in a sum with kRounder.
[[maybe_unused]] HWY_INLINE IntVector integer_of(FloatVector rounded) {
  return hn::Sub(hn::BitCast(Ints(), rounded), hn::Set(Ints(), std::bit_cast<int32_t>(kRounder)));
}

template <Start kStart, class V>
HWY_INLINE V start_of(V sums) {
  return hn::Neg(kStart == Start::kByteSum ? hn::ShiftLeft<7>(sums) : sums);
}

/// Packs the low bits of successive elements.
template <int kPerWord>
HWY_INLINE FloatVector pack_along(const FloatVector* rounded) {
  const auto shorts = [&](int i) HWY_ATTR {
    return hn::ConcatEven(Shorts(), hn::BitCast(Shorts(), rounded[i + 1]), hn::BitCast(Shorts(), rounded[i]));
  };
  if constexpr (kPerWord == 2) {
    return hn::BitCast(Floats(), shorts(0));
  } else {
    const hn::Repartition<std::uint8_t, Floats> bytes;
    return hn::BitCast(Floats(), hn::ConcatEven(bytes, hn::BitCast(bytes, shorts(2)), hn::BitCast(bytes, shorts(0))));
  }
}

/// Packs the low bits of the same lane of successive vectors.
template <int kPerWord>
HWY_INLINE FloatVector pack_across(const FloatVector* rounded) {
  const Floats d;
  if constexpr (kPerWord == 2) {
    return join_pairs(d, rounded[0], rounded[1]);
  } else {
    const auto even = hn::BitCast(Shorts(), join_pairs(d, rounded[0], rounded[2]));
    const auto odd = hn::BitCast(Shorts(), join_pairs(d, rounded[1], rounded[3]));
    return hn::BitCast(d, hn::Or(hn::And(even, hn::Set(Shorts(), 0xFF)), hn::ShiftLeft<8>(odd)));
  }
}

struct AllLanes {
  template <class Element>
  HWY_INLINE FloatVector load(const Element* from) const {
    return load_floats(Floats(), from);
  }
};

/// Four rows of a block. Where fewer are left, the last one stands for the others.
template <class Element, bool kHasFactors>
class FourRows {
 public:
  HWY_INLINE FourRows(const Element* from, int64_t stride, int64_t rows, const Quantizing& job)
      : rows_(rows), count_(job.count), factors_(job.factors) {
#pragma GCC unroll 4
    for (int i = 0; i < kFour; ++i) from_[i] = from + row(i) * stride;
  }

  /// Writes the scales, and returns the sums of squares.
  HWY_INLINE auto measure(float largest, float* scales, float* lengths) const {
    const Floats d;
    FloatVector squares[kFour] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    FloatVector peaks[kFour] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    const auto take = [&](const auto& lanes, int64_t k) HWY_ATTR __attribute__((always_inline)) {
      const FloatVector factor = factor_at(lanes, k);
#pragma GCC unroll 4
      for (int i = 0; i < kFour; ++i) {
        const FloatVector value = value_at(lanes, i, k, factor);
        squares[i] = hn::MulAdd(value, value, squares[i]);
        peaks[i] = hn::Max(peaks[i], hn::Abs(value));
      }
    };
    int64_t k = 0;
    for (; k + kLanes <= count_; k += kLanes) take(AllLanes(), k);
    if (k < count_) take(FirstLanes(count_ - k), k);
    const hn::Full128<float> four;
    const auto total = fold_four(d, squares, Adding());
    store_rows(four, scale_of(four, total, fold_four(d, peaks, Larger()), largest), rows_, scales);
    if (lengths != nullptr) store_rows(four, hn::Sqrt(total), rows_, lengths);
    return total;
  }

  template <int kPerWord, Start kStart>
  HWY_INLINE void write(float shift, const QuantizedBlock& to) const {
    const Floats d;
    const auto rounder = hn::Set(d, kRounder + shift);
    FloatVector inverses[kFour];
    IntVector sums[kFour];
    float* words[kFour];
#pragma GCC unroll 4
    for (int i = 0; i < kFour; ++i) {
      inverses[i] = hn::Set(d, 1 / std::max(to.scales[row(i)], kLeastScale));
      sums[i] = hn::Zero(Ints());
      words[i] = reinterpret_cast<float*>(to.words + row(i) * to.stride);
    }
    const auto take = [&](const auto& lanes_of, int64_t k, int64_t word) HWY_ATTR __attribute__((always_inline)) {
      FloatVector factors[kPerWord];
#pragma GCC unroll 4
      for (int v = 0; v < kPerWord; ++v) factors[v] = factor_at(lanes_of(v), k + v * kLanes);
#pragma GCC unroll 4
      for (int i = 0; i < kFour; ++i) {
        FloatVector rounded[kPerWord];
#pragma GCC unroll 4
        for (int v = 0; v < kPerWord; ++v) {
          rounded[v] = hn::MulAdd(value_at(lanes_of(v), i, k + v * kLanes, factors[v]), inverses[i], rounder);
          if constexpr (kStart == Start::kByteSum) sums[i] = hn::Add(sums[i], integer_of(rounded[v]));
        }
        const FloatVector packed = pack_along<kPerWord>(rounded);
        hn::StoreU(packed, d, words[i] + word);
        if constexpr (kStart == Start::kPairProducts) {
          const auto seconds = hn::ShiftRight<32>(hn::BitCast(hn::Repartition<std::uint64_t, Floats>(), packed));
          sums[i] = add_dot_products(packed, hn::BitCast(d, seconds), sums[i]);
        }
      }
    };
    int64_t k = 0;
    int64_t word = 0;
    for (; k + kPerWord * kLanes <= count_; k += kPerWord * kLanes, word += kLanes)
      take([](int) HWY_ATTR { return AllLanes(); }, k, word);
    if (k < count_) take([&](int v) HWY_ATTR { return FirstLanes(count_ - k - v * kLanes); }, k, word);
    if constexpr (kStart != Start::kNone) {
      store_rows(hn::Full128<int32_t>(), start_of<kStart>(fold_four(Ints(), sums, Adding())), rows_,
                 reinterpret_cast<int32_t*>(to.starts));
    }
  }

 private:
  HWY_INLINE int64_t row(int i) const { return std::min<int64_t>(i, rows_ - 1); }

  template <class Lanes>
  HWY_INLINE FloatVector factor_at(const Lanes& lanes, int64_t k) const {
    return kHasFactors ? lanes.load(factors_ + k) : hn::Zero(Floats());
  }

  template <class Lanes>
  HWY_INLINE FloatVector value_at(const Lanes& lanes, int i, int64_t k, FloatVector factor) const {
    const FloatVector value = lanes.load(from_[i] + k);
    return kHasFactors ? hn::Mul(value, factor) : value;
  }

  const Element* from_[kFour];
  int64_t rows_;
  int64_t count_;
  const float* factors_;
};

template <class Element, bool kHasFactors>
HWY_NOINLINE bool measure_rows(const Element* from, int64_t stride, int64_t rows, const Quantizing& given,
                               float* scales, float* lengths) {
  const Quantizing job = given;
  const hn::Full128<float> four;
  auto total = hn::Zero(four);
  for (int64_t i = 0; i < rows; i += kFour) {
    const FourRows<Element, kHasFactors> four_rows(from + i * stride, stride, rows - i, job);
    total = hn::Add(total, four_rows.measure(job.largest, scales + i, lengths != nullptr ? lengths + i : nullptr));
  }
  return hn::AllTrue(four, hn::IsFinite(total));
}

template <int kPerWord, Start kStart, class Element, bool kHasFactors>
HWY_NOINLINE void write_rows(const Element* from, int64_t stride, int64_t rows, const Quantizing& given,
                             QuantizedBlock to) {
  const Quantizing job = given;
  for (int64_t i = 0; i < rows; i += kFour) {
    FourRows<Element, kHasFactors>(from + i * stride, stride, rows - i, job)
        .template write<kPerWord, kStart>(job.shift,
                                          {to.words + i * to.stride, to.stride, to.scales + i, to.starts + i});
  }
}

template <int kPerWord, Start kStart, class Element, bool kHasFactors>
bool quantize_rows_of(const Element* from, int64_t stride, int64_t rows, const Quantizing& job,
                      const QuantizedBlock& to) {
  if (job.has_scales) {
    (job.has_starts ? write_rows<kPerWord, Start::kNone, Element, kHasFactors>
                    : write_rows<kPerWord, kStart, Element, kHasFactors>)(from, stride, rows, job, to);
    return true;
  }
  // The second pass finds its rows in L1.
  constexpr int64_t kGroupElements = 4096;
  const int64_t group = round_up(ceil_div(kGroupElements, job.count), kFour);
  bool is_finite = true;
  for (int64_t i = 0; i < rows; i += group, from += group * stride) {
    const int64_t count = std::min(group, rows - i);
    is_finite = measure_rows<Element, kHasFactors>(from, stride, count, job, to.scales + i,
                                                   to.lengths != nullptr ? to.lengths + i : nullptr) &&
                is_finite;
    write_rows<kPerWord, kStart, Element, kHasFactors>(
        from, stride, count, job, {to.words + i * to.stride, to.stride, to.scales + i, to.starts + i});
  }
  return is_finite;
}

template <int kPerWord, Start kStart>
bool quantize_rows(const SourceRows& from, const Quantizing& job, const QuantizedBlock& to) {
  if (from.fp16 != nullptr)
    return quantize_rows_of<kPerWord, kStart, std::uint16_t, true>(from.fp16, from.stride, from.rows, job, to);
  if (job.factors != nullptr)
    return quantize_rows_of<kPerWord, kStart, float, true>(from.floats, from.stride, from.rows, job, to);
  return quantize_rows_of<kPerWord, kStart, float, false>(from.floats, from.stride, from.rows, job, to);
}

template <int kPerWord, Start kStart>
bool quantize_panel(const PanelSource& given, const Quantizing& job, const QuantizedBlock& to) {
  const Floats d;
  constexpr int64_t kWidth = 2 * kLanes;
  const PanelSource source = given;
  const int64_t count = job.count;
  const float* factors = job.factors;
  HWY_ALIGN float values[kBlockWords * kWidth];
  FloatVector squares[kFour] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  FloatVector peaks[kFour] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  const auto take = [&](int64_t k, int part) HWY_ATTR __attribute__((always_inline)) {
    const float* from = source.data + (source.offsets != nullptr ? source.offsets[k] : k * source.stride);
    const auto factor = hn::Set(d, factors[k]);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const auto value = hn::Mul(hn::LoadU(d, from + half * kLanes), factor);
      squares[part + half] = hn::MulAdd(value, value, squares[part + half]);
      peaks[part + half] = hn::Max(peaks[part + half], hn::Abs(value));
      hn::Store(value, d, values + k * kWidth + half * kLanes);
    }
  };
  for (int64_t k = 0; k + 1 < count; k += 2) {
    take(k, 0);
    take(k + 1, 2);
  }
  if (count % 2 != 0) take(count - 1, 0);
  const int64_t filled = round_up(count, 2 * kPerWord);
  std::fill(values + count * kWidth, values + filled * kWidth, 0.0F);

  const auto rounder = hn::Set(d, kRounder + job.shift);
  bool is_finite = true;
  for (int half = 0; half < 2; ++half) {
    const auto total = hn::Add(squares[half], squares[2 + half]);
    is_finite = is_finite && hn::AllTrue(d, hn::IsFinite(total));
    const auto scale = scale_of(d, total, hn::Max(peaks[half], peaks[2 + half]), job.largest);
    hn::StoreU(scale, d, to.scales + half * kLanes);
    if (to.lengths != nullptr) hn::StoreU(hn::Sqrt(total), d, to.lengths + half * kLanes);
    const auto inverse = hn::Div(hn::Set(d, 1.0F), hn::Max(scale, hn::Set(d, kLeastScale)));
    auto sums = hn::Zero(Ints());
    const float* value = values + half * kLanes;
    auto* words = reinterpret_cast<float*>(to.words) + half * kLanes;
    for (int64_t k = 0; k < filled; k += 2 * kPerWord) {
      FloatVector packed[2];
#pragma GCC unroll 2
      for (int word = 0; word < 2; ++word, words += kWidth) {
        FloatVector rounded[kPerWord];
#pragma GCC unroll 4
        for (int i = 0; i < kPerWord; ++i, value += kWidth) {
          rounded[i] = hn::MulAdd(hn::Load(d, value), inverse, rounder);
          if constexpr (kStart == Start::kByteSum) sums = hn::Add(sums, integer_of(rounded[i]));
        }
        packed[word] = pack_across<kPerWord>(rounded);
        hn::StoreU(packed[word], d, words);
      }
      if constexpr (kStart == Start::kPairProducts) sums = add_dot_products(packed[0], packed[1], sums);
    }
    if constexpr (kStart != Start::kNone)
      hn::StoreU(start_of<kStart>(sums), Ints(), reinterpret_cast<int32_t*>(to.starts) + half * kLanes);
  }
  return is_finite;
}

template <int kPerWord, Start kStart>
constexpr Quantizer kQuantizer = {&quantize_rows<kPerWord, kStart>, &quantize_panel<kPerWord, kStart>};

}  // namespace

Quantizer target_quantizer(int64_t per_word, [[maybe_unused]] Start start) {
#if HWY_TARGET == HWY_AVX3
  if (start == Start::kPairProducts) return kQuantizer<2, Start::kPairProducts>;
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (start == Start::kByteSum) return kQuantizer<4, Start::kByteSum>;
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_ARCH_ARM_A64
  if (per_word == 4) return kQuantizer<4, Start::kNone>;
#endif
  return per_word == 2 ? kQuantizer<2, Start::kNone> : Quantizer{};
}
#else
Quantizer target_quantizer(int64_t /*per_word*/, Start /*start*/) { return {}; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(target_quantizer);

Quantizer quantizer_for(int64_t per_word, Start start) {
  return HWY_DYNAMIC_DISPATCH(target_quantizer)(per_word, start);
}

}  // namespace milrun::kernels
#endif
