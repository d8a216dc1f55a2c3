// Rounds floats to pairs of int16. A word holds elements k and k + lanes, which takes no shuffle.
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

inline constexpr float kBlockLength = 32700;
/// Keeps the scale of an all-zero block finite.
inline constexpr float kLeastSquares = 1e-36F;

/// The two products, rounded, in the low and the high half of each lane.
template <class D>
HWY_INLINE hn::Vec<D> round_to_pairs(D d, hn::Vec<D> low, hn::Vec<D> high, hn::Vec<D> scale) {
  // A sum with 1.5 * 2^23 has the nearest integer in its low bits.
  const auto magic = hn::Set(d, 0x1.8p23F);
  const hn::Repartition<std::uint16_t, D> halves;
  const auto shifted = hn::ShiftLeft<16>(hn::BitCast(hn::RebindToUnsigned<D>(), hn::MulAdd(high, scale, magic)));
  return hn::BitCast(d, hn::OddEven(hn::BitCast(halves, shifted), hn::BitCast(halves, hn::MulAdd(low, scale, magic))));
}

/// Writes the products with the factors, padded with zeros to whole pairs of vectors, and returns their squared length.
template <class Element>
HWY_INLINE float balance_block(const Element* from, const float* factors, int64_t count, float* values) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  hn::Vec<decltype(d)> squares[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  const auto take = [&](const Element* source, const float* factor, float* target, int sum) HWY_ATTR {
    const auto value = hn::Mul(load_floats(d, source), hn::LoadU(d, factor));
    squares[sum] = hn::MulAdd(value, value, squares[sum]);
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
  if (k % (2 * lanes) != 0) hn::Store(hn::Zero(d), d, values + k);
  return hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(squares[0], squares[1]), hn::Add(squares[2], squares[3]))));
}

template <class Element>
bool round_elements(const Element* from, const LineToRound& line) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  // Measuring several blocks before rounding any hides the wait for each square root.
  constexpr int64_t kBlocks = 4;
  HWY_ALIGN float values[kBlocks][kMaxBlock];
  float scales[kBlocks];
  float total = 0;
  for (int64_t first = 0; first * line.block < line.count; first += kBlocks) {
    int64_t blocks = 0;
    for (int64_t k = first * line.block; blocks < kBlocks && k < line.count; ++blocks, k += line.block) {
      const float squares = balance_block(from + k, line.factors + k, std::min(line.block, line.count - k), values[blocks]);
      const float length = std::sqrt(squares + kLeastSquares);
      total += length;
      scales[blocks] = kBlockLength / length;
      line.scales[(first + blocks) * line.scale_stride] = length * (1 / kBlockLength);
    }
    for (int64_t block = 0; block < blocks; ++block) {
      const auto scale = hn::Set(d, scales[block]);
      auto* words = reinterpret_cast<float*>(line.words + (first + block) * line.block_stride);
      const float* value = values[block];
      const float* end = value + std::min(line.block, line.count - (first + block) * line.block);
#pragma GCC unroll 2
      for (; value < end; value += 2 * lanes, words += lanes) {
        hn::StoreU(round_to_pairs(d, hn::Load(d, value), hn::Load(d, value + lanes), scale), d, words);
      }
    }
  }
  return std::isfinite(total);
}

inline bool round_line(const LineToRound& line) {
  return line.halves != nullptr ? round_elements(line.halves, line) : round_elements(line.floats, line);
}

inline bool round_panel(const PanelSource& source, const float* factors, Word* panel, float* scales) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t width = 2 * lanes;
  const int64_t padded = round_up(source.depth, width);
  HWY_ALIGN float values[kMaxBlock * 2 * hn::MaxLanes(d)];
  hn::Vec<decltype(d)> squares[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  const auto take = [&](int64_t k, int sum) HWY_ATTR {
    const float* from = source.data + (source.offsets != nullptr ? source.offsets[k] : k * source.stride);
    const auto factor = hn::Set(d, factors[k]);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const auto value = hn::Mul(hn::LoadU(d, from + half * lanes), factor);
      squares[sum + half] = hn::MulAdd(value, value, squares[sum + half]);
      hn::Store(value, d, values + k * width + half * lanes);
    }
  };
  for (int64_t k = 0; k + 1 < source.depth; k += 2) {
    take(k, 0);
    take(k + 1, 2);
  }
  if (source.depth % 2 != 0) take(source.depth - 1, 0);
  std::fill(values + source.depth * width, values + padded * width, 0.0F);

  const auto left = hn::Sqrt(hn::Add(hn::Add(squares[0], squares[2]), hn::Set(d, kLeastSquares)));
  const auto right = hn::Sqrt(hn::Add(hn::Add(squares[1], squares[3]), hn::Set(d, kLeastSquares)));
  hn::StoreU(hn::Mul(left, hn::Set(d, 1 / kBlockLength)), d, scales);
  hn::StoreU(hn::Mul(right, hn::Set(d, 1 / kBlockLength)), d, scales + lanes);
  const auto left_scale = hn::Div(hn::Set(d, kBlockLength), left);
  const auto right_scale = hn::Div(hn::Set(d, kBlockLength), right);
  auto* words = reinterpret_cast<float*>(panel);
  for (int64_t group = 0; group < padded; group += width) {
    for (const float *low = values + group * width, *end = low + lanes * width; low != end; low += width, words += width) {
      const float* high = low + lanes * width;
      hn::StoreU(round_to_pairs(d, hn::Load(d, low), hn::Load(d, high), left_scale), d, words);
      hn::StoreU(round_to_pairs(d, hn::Load(d, low + lanes), hn::Load(d, high + lanes), right_scale), d, words + lanes);
    }
  }
  return hn::AllTrue(d, hn::IsFinite(hn::Add(left, right)));
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
