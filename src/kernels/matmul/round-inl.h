// Rounds floats to words of two int16 or four int8. A word holds elements that are a vector apart, which takes no
// shuffle.
#if defined(MILRUN_KERNELS_MATMUL_ROUND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_MATMUL_ROUND_INL_H
#undef MILRUN_KERNELS_MATMUL_ROUND_INL_H
#else
#define MILRUN_KERNELS_MATMUL_ROUND_INL_H
#endif

#include <algorithm>
#include <cmath>

#include "kernels/half-inl.h"
#include "kernels/matmul/micro_kernels.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

/// A sum with 1.5 * 2^23 has the nearest integer in its low bits.
inline constexpr float kRounder = 0x1.8p23F;
/// Keeps the step of an all-zero block above zero.
inline constexpr float kLeastSquares = 1e-36F;

/// The two products, rounded, in the low and the high half of each lane.
template <class D>
HWY_INLINE hn::Vec<D> round_to_pairs(D d, hn::Vec<D> low, hn::Vec<D> high, hn::Vec<D> scale) {
  const hn::Repartition<std::uint16_t, D> halves;
  const auto shifted =
      hn::ShiftLeft<16>(hn::BitCast(hn::RebindToUnsigned<D>(), hn::MulAdd(high, scale, hn::Set(d, kRounder))));
  return hn::BitCast(
      d, hn::OddEven(hn::BitCast(halves, shifted), hn::BitCast(halves, hn::MulAdd(low, scale, hn::Set(d, kRounder)))));
}

// A way of rounding. Each lane of a `Size` measures some elements of a block. `step` takes the sum of their squares
// over the whole block, and the largest `peak` of any part of it.

/// Both operands get a length of at most 46300, so that by the Cauchy-Schwarz inequality no int32 sum can overflow.
struct ToInt16 {
  static constexpr int64_t kPerWord = 2;

  template <class V>
  static HWY_INLINE V grow_peak(V /*peak*/, V /*value*/, V squares) {
    return squares;
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> step(D d, hn::Vec<D> squares, hn::Vec<D> peak) {
    const auto widest = hn::Max(hn::Mul(squares, hn::Set(d, 32700.0F * 32700 / 46300 / 46300)), peak);
    return hn::Mul(hn::Sqrt(hn::Add(widest, hn::Set(d, kLeastSquares))), hn::Set(d, 1 / 32700.0F));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> word(D d, const float* values, int64_t stride, hn::Vec<D> scale) {
    return round_to_pairs(d, hn::Load(d, values), hn::Load(d, values + stride), scale);
  }
};

/// The largest magnitude becomes `kLargest`, and `kShift` is added to every element.
template <int kLargest, int kShift>
struct ToInt8 {
  static constexpr int64_t kPerWord = 4;

  template <class V>
  static HWY_INLINE V grow_peak(V peak, V value, V /*squares*/) {
    return hn::Max(peak, hn::Abs(value));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> step(D d, hn::Vec<D> /*squares*/, hn::Vec<D> peak) {
    return hn::MulAdd(peak, hn::Set(d, 1.0F / kLargest), hn::Set(d, kLeastSquares));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> word(D d, const float* values, int64_t stride, hn::Vec<D> scale) {
    const hn::Repartition<std::uint16_t, D> halves;
    const auto even = hn::BitCast(halves, ToInt16::word(d, values, 2 * stride, scale));
    const auto odd = hn::BitCast(halves, ToInt16::word(d, values + stride, 2 * stride, scale));
    const auto bytes = hn::Or(hn::And(even, hn::Set(halves, 0xFF)), hn::ShiftLeft<8>(odd));
    return hn::BitCast(d, kShift == 0 ? bytes : hn::Xor(bytes, hn::Set(halves, kShift * 0x101)));
  }
};

template <class Rounding, class D>
struct Size {
  hn::Vec<D> squares;
  hn::Vec<D> peak;

  HWY_INLINE void take(hn::Vec<D> value) {
    squares = hn::MulAdd(value, value, squares);
    peak = Rounding::grow_peak(peak, value, squares);
  }
  HWY_INLINE Size join(const Size& other) const { return {hn::Add(squares, other.squares), hn::Max(peak, other.peak)}; }
};

/// Writes the products with the factors, padded with zeros to whole words, and returns their size.
template <class Rounding, class Element>
HWY_INLINE auto balance_block(const Element* from, const float* factors, int64_t count, float* values) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  const Size<Rounding, hn::ScalableTag<float>> none{hn::Zero(d), hn::Zero(d)};
  Size<Rounding, hn::ScalableTag<float>> sizes[4] = {none, none, none, none};
  const auto take = [&](const Element* source, const float* factor, float* target, int part) HWY_ATTR {
    const auto value = hn::Mul(load_floats(d, source), hn::LoadU(d, factor));
    sizes[part].take(value);
    hn::Store(value, d, target);
  };
  int64_t k = 0;
  for (; k + 4 * lanes <= count; k += 4 * lanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) take(from + k + i * lanes, factors + k + i * lanes, values + k + i * lanes, i);
  }
  for (; k + lanes <= count; k += lanes) take(from + k, factors + k, values + k, 0);
  if (k < count) {
    Element last[kMaxPanelWidth / 2] = {};
    float last_factors[kMaxPanelWidth / 2] = {};
    std::copy(from + k, from + count, last);
    std::copy(factors + k, factors + count, last_factors);
    take(last, last_factors, values + k, 1);
    k += lanes;
  }
  for (; k % (Rounding::kPerWord * lanes) != 0; k += lanes) hn::Store(hn::Zero(d), d, values + k);
  const auto size = sizes[0].join(sizes[1]).join(sizes[2].join(sizes[3]));
  return decltype(size){hn::SumOfLanes(d, size.squares), hn::MaxOfLanes(d, size.peak)};
}

template <class Rounding, class Element>
bool round_elements(const Element* from, const LineToRound& line) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  // Measuring several blocks before rounding any hides the wait for each square root.
  constexpr int64_t kBlocks = 2;
  HWY_ALIGN float values[kBlocks][kLongBlock];
  hn::Vec<decltype(d)> scales[kBlocks];
  auto total = hn::Zero(d);
  for (int64_t first = 0; first * line.block < line.count; first += kBlocks) {
    int64_t blocks = 0;
    for (int64_t k = first * line.block; blocks < kBlocks && k < line.count; ++blocks, k += line.block) {
      const auto size =
          balance_block<Rounding>(from + k, line.factors + k, std::min(line.block, line.count - k), values[blocks]);
      const auto step = Rounding::step(d, size.squares, size.peak);
      total = hn::Add(total, size.squares);
      scales[blocks] = hn::Div(hn::Set(d, 1.0F), step);
      line.scales[(first + blocks) * line.scale_stride] = hn::GetLane(step);
    }
    for (int64_t block = 0; block < blocks; ++block) {
      const auto scale = scales[block];
      auto* words = reinterpret_cast<float*>(line.words + (first + block) * line.block_stride);
      const float* value = values[block];
      const float* end = value + std::min(line.block, line.count - (first + block) * line.block);
#pragma GCC unroll 4
      for (; value < end; value += Rounding::kPerWord * lanes, words += lanes)
        hn::StoreU(Rounding::word(d, value, lanes, scale), d, words);
    }
  }
  return std::isfinite(hn::GetLane(total));
}

/// Gives what `round_elements` does, for a stretch that is a whole number of vectors of words.
template <class Rounding, class Element>
void round_by_known_steps(const Element* from, const LineToRound& given) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const LineToRound line = given;
  for (int64_t block = 0, k = 0; k < line.count; ++block) {
    line.scales[block * line.scale_stride] = line.known_steps[block];
    const auto scale = hn::Set(d, 1 / line.known_steps[block]);
    auto* words = reinterpret_cast<float*>(line.words + block * line.block_stride);
#pragma GCC unroll 2
    for (const int64_t end = std::min(k + line.block, line.count); k < end; words += kLanes) {
      HWY_ALIGN float values[Rounding::kPerWord][kLanes];
#pragma GCC unroll 4
      for (int i = 0; i < Rounding::kPerWord; ++i, k += kLanes)
        hn::Store(hn::Mul(load_floats(d, from + k), hn::LoadU(d, line.factors + k)), d, values[i]);
      hn::StoreU(Rounding::word(d, values[0], kLanes, scale), d, words);
    }
  }
}

template <class Rounding>
bool round_line(const LineToRound& line) {
  if (line.known_steps != nullptr && line.count % (Rounding::kPerWord * hn::Lanes(hn::ScalableTag<float>())) == 0) {
    line.fp16 != nullptr ? round_by_known_steps<Rounding>(line.fp16, line)
                         : round_by_known_steps<Rounding>(line.floats, line);
    return true;
  }
  return line.fp16 != nullptr ? round_elements<Rounding>(line.fp16, line) : round_elements<Rounding>(line.floats, line);
}

template <class Rounding>
bool round_panel(const PanelSource& source, const float* factors, Word* panel, float* scales) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t width = 2 * lanes;
  const int64_t group = Rounding::kPerWord * lanes;
  const int64_t padded = round_up(source.depth, group);
  HWY_ALIGN float values[kBlockWords * 2 * hn::MaxLanes(d)];
  const Size<Rounding, hn::ScalableTag<float>> none{hn::Zero(d), hn::Zero(d)};
  Size<Rounding, hn::ScalableTag<float>> sizes[4] = {none, none, none, none};
  const auto take = [&, source](int64_t k, int part) HWY_ATTR {
    const float* from = source.data + (source.offsets != nullptr ? source.offsets[k] : k * source.stride);
    const auto factor = hn::Set(d, factors[k]);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const auto value = hn::Mul(hn::LoadU(d, from + half * lanes), factor);
      sizes[part + half].take(value);
      hn::Store(value, d, values + k * width + half * lanes);
    }
  };
  const int64_t depth = source.depth;
  for (int64_t k = 0; k + 1 < depth; k += 2) {
    take(k, 0);
    take(k + 1, 2);
  }
  if (depth % 2 != 0) take(depth - 1, 0);
  std::fill(values + depth * width, values + padded * width, 0.0F);

  const auto left = sizes[0].join(sizes[2]);
  const auto right = sizes[1].join(sizes[3]);
  const auto left_step = Rounding::step(d, left.squares, left.peak);
  const auto right_step = Rounding::step(d, right.squares, right.peak);
  hn::StoreU(left_step, d, scales);
  hn::StoreU(right_step, d, scales + lanes);
  const auto left_scale = hn::Div(hn::Set(d, 1.0F), left_step);
  const auto right_scale = hn::Div(hn::Set(d, 1.0F), right_step);
  auto* words = reinterpret_cast<float*>(panel);
  for (int64_t k = 0; k < padded; k += group) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < lanes; ++i, words += width) {
      const float* first = values + (k + i) * width;
      hn::StoreU(Rounding::word(d, first, lanes * width, left_scale), d, words);
      hn::StoreU(Rounding::word(d, first + lanes, lanes * width, right_scale), d, words + lanes);
    }
  }
  return hn::AllTrue(d, hn::IsFinite(hn::Add(left.squares, right.squares)));
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
