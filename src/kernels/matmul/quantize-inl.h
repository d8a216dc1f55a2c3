// Quantizes floats to words of two int16 or four int8, block by block: value = scale * integer.
//
// The elements of one word lie a vector apart in the row, so packing them takes no shuffle. Both operands are reordered
// alike, and so their dot product is the same.
#if defined(MILRUN_KERNELS_MATMUL_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_MATMUL_QUANTIZE_INL_H
#undef MILRUN_KERNELS_MATMUL_QUANTIZE_INL_H
#else
#define MILRUN_KERNELS_MATMUL_QUANTIZE_INL_H
#endif

#include <algorithm>
#include <cmath>

#include "kernels/fp16-inl.h"
#include "kernels/matmul/micro_kernels.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

/// A sum with 1.5 * 2^23 has the nearest integer in its low bits.
inline constexpr float kRounder = 0x1.8p23F;
/// Keeps the scale of an all-zero block above zero.
inline constexpr float kLeastSquares = 1e-36F;

/// low * inverse and high * inverse as int16, in the low and the high half of each lane.
template <class D>
HWY_INLINE hn::Vec<D> quantize_pairs(D d, hn::Vec<D> low, hn::Vec<D> high, hn::Vec<D> inverse) {
  const hn::Repartition<std::uint16_t, D> shorts;
  const auto shifted =
      hn::ShiftLeft<16>(hn::BitCast(hn::RebindToUnsigned<D>(), hn::MulAdd(high, inverse, hn::Set(d, kRounder))));
  return hn::BitCast(d, hn::OddEven(hn::BitCast(shorts, shifted),
                                    hn::BitCast(shorts, hn::MulAdd(low, inverse, hn::Set(d, kRounder)))));
}

// A `Quantizer` says how a block gets its scale. BlockStats gathers the sum of the squares and a `peak` for the
// elements in each lane, and `scale` takes the sum over the whole block and the largest peak.

/// A block gets a Euclidean length of at most 46300, just under sqrt(2^31). By the Cauchy-Schwarz inequality no int32
/// sum can then overflow. The peak is the sum of squares in a lane, which bounds each of its elements, and is held to
/// 32700^2 so that they fit in int16.
struct ToInt16 {
  static constexpr int64_t kPerWord = 2;

  template <class V>
  static HWY_INLINE V grow_peak(V /*peak*/, V /*value*/, V squares) {
    return squares;
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> scale(D d, hn::Vec<D> squares, hn::Vec<D> peak) {
    const auto widest = hn::Max(hn::Mul(squares, hn::Set(d, 32700.0F * 32700 / 46300 / 46300)), peak);
    return hn::Mul(hn::Sqrt(hn::Add(widest, hn::Set(d, kLeastSquares))), hn::Set(d, 1 / 32700.0F));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> word(D d, const float* values, int64_t stride, hn::Vec<D> inverse) {
    return quantize_pairs(d, hn::Load(d, values), hn::Load(d, values + stride), inverse);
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
  static HWY_INLINE hn::Vec<D> scale(D d, hn::Vec<D> /*squares*/, hn::Vec<D> peak) {
    return hn::MulAdd(peak, hn::Set(d, 1.0F / kLargest), hn::Set(d, kLeastSquares));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> word(D d, const float* values, int64_t stride, hn::Vec<D> inverse) {
    const hn::Repartition<std::uint16_t, D> shorts;
    const auto even = hn::BitCast(shorts, ToInt16::word(d, values, 2 * stride, inverse));
    const auto odd = hn::BitCast(shorts, ToInt16::word(d, values + stride, 2 * stride, inverse));
    const auto bytes = hn::Or(hn::And(even, hn::Set(shorts, 0xFF)), hn::ShiftLeft<8>(odd));
    return hn::BitCast(d, kShift == 0 ? bytes : hn::Xor(bytes, hn::Set(shorts, kShift * 0x101)));
  }
};

template <class Quantizer, class D>
struct BlockStats {
  hn::Vec<D> squares;
  hn::Vec<D> peak;

  HWY_INLINE void take(hn::Vec<D> value) {
    squares = hn::MulAdd(value, value, squares);
    peak = Quantizer::grow_peak(peak, value, squares);
  }
  HWY_INLINE BlockStats join(const BlockStats& other) const {
    return {hn::Add(squares, other.squares), hn::Max(peak, other.peak)};
  }
};

/// Writes the elements times their factors, filled with zeros to whole words, and returns their BlockStats.
template <class Quantizer, class Element>
HWY_INLINE auto equalize_block(const Element* from, const float* factors, int64_t count, float* values) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  const BlockStats<Quantizer, hn::ScalableTag<float>> none{hn::Zero(d), hn::Zero(d)};
  BlockStats<Quantizer, hn::ScalableTag<float>> parts[4] = {none, none, none, none};
  const auto take = [&](const Element* source, const float* factor, float* target, int part) HWY_ATTR {
    const auto value = hn::Mul(load_floats(d, source), hn::LoadU(d, factor));
    parts[part].take(value);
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
  for (; k % (Quantizer::kPerWord * lanes) != 0; k += lanes) hn::Store(hn::Zero(d), d, values + k);
  const auto stats = parts[0].join(parts[1]).join(parts[2].join(parts[3]));
  return decltype(stats){hn::SumOfLanes(d, stats.squares), hn::MaxOfLanes(d, stats.peak)};
}

template <class Quantizer, class Element>
bool quantize_blocks(const Element* from, const RowToQuantize& row) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  // Measuring two blocks before quantizing either hides the latency of each square root.
  constexpr int64_t kBlocks = 2;
  HWY_ALIGN float values[kBlocks][kLongBlock];
  hn::Vec<decltype(d)> inverses[kBlocks];
  auto total = hn::Zero(d);
  for (int64_t first = 0; first * row.block < row.count; first += kBlocks) {
    int64_t blocks = 0;
    for (int64_t k = first * row.block; blocks < kBlocks && k < row.count; ++blocks, k += row.block) {
      const auto stats =
          equalize_block<Quantizer>(from + k, row.factors + k, std::min(row.block, row.count - k), values[blocks]);
      const auto scale = Quantizer::scale(d, stats.squares, stats.peak);
      total = hn::Add(total, stats.squares);
      inverses[blocks] = hn::Div(hn::Set(d, 1.0F), scale);
      row.scales[(first + blocks) * row.scale_stride] = hn::GetLane(scale);
    }
    for (int64_t block = 0; block < blocks; ++block) {
      const auto inverse = inverses[block];
      auto* words = reinterpret_cast<float*>(row.words + (first + block) * row.block_stride);
      const float* value = values[block];
      const float* end = value + std::min(row.block, row.count - (first + block) * row.block);
#pragma GCC unroll 4
      for (; value < end; value += Quantizer::kPerWord * lanes, words += lanes)
        hn::StoreU(Quantizer::word(d, value, lanes, inverse), d, words);
    }
  }
  return std::isfinite(hn::GetLane(total));
}

/// Gives what `quantize_blocks` does, in one pass. The count must be a whole number of vectors of words.
template <class Quantizer, class Element>
void quantize_by_cached_scales(const Element* from, const RowToQuantize& given) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const RowToQuantize row = given;
  for (int64_t block = 0, k = 0; k < row.count; ++block) {
    row.scales[block * row.scale_stride] = row.cached_scales[block];
    const auto inverse = hn::Set(d, 1 / row.cached_scales[block]);
    auto* words = reinterpret_cast<float*>(row.words + block * row.block_stride);
#pragma GCC unroll 2
    for (const int64_t end = std::min(k + row.block, row.count); k < end; words += kLanes) {
      HWY_ALIGN float values[Quantizer::kPerWord][kLanes];
#pragma GCC unroll 4
      for (int i = 0; i < Quantizer::kPerWord; ++i, k += kLanes)
        hn::Store(hn::Mul(load_floats(d, from + k), hn::LoadU(d, row.factors + k)), d, values[i]);
      hn::StoreU(Quantizer::word(d, values[0], kLanes, inverse), d, words);
    }
  }
}

template <class Quantizer>
bool quantize_row(const RowToQuantize& row) {
  if (row.cached_scales != nullptr && row.count % (Quantizer::kPerWord * hn::Lanes(hn::ScalableTag<float>())) == 0) {
    row.fp16 != nullptr ? quantize_by_cached_scales<Quantizer>(row.fp16, row)
                        : quantize_by_cached_scales<Quantizer>(row.floats, row);
    return true;
  }
  return row.fp16 != nullptr ? quantize_blocks<Quantizer>(row.fp16, row) : quantize_blocks<Quantizer>(row.floats, row);
}

template <class Quantizer>
bool quantize_panel(const PanelSource& source, const float* factors, Word* panel, float* scales) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t width = 2 * lanes;
  const int64_t group = Quantizer::kPerWord * lanes;
  const int64_t filled = round_up(source.k_size, group);
  HWY_ALIGN float values[kBlockWords * 2 * hn::MaxLanes(d)];
  const BlockStats<Quantizer, hn::ScalableTag<float>> none{hn::Zero(d), hn::Zero(d)};
  BlockStats<Quantizer, hn::ScalableTag<float>> parts[4] = {none, none, none, none};
  const auto take = [&, source](int64_t k, int part) HWY_ATTR {
    const float* from = source.data + (source.offsets != nullptr ? source.offsets[k] : k * source.stride);
    const auto factor = hn::Set(d, factors[k]);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const auto value = hn::Mul(hn::LoadU(d, from + half * lanes), factor);
      parts[part + half].take(value);
      hn::Store(value, d, values + k * width + half * lanes);
    }
  };
  const int64_t k_size = source.k_size;
  for (int64_t k = 0; k + 1 < k_size; k += 2) {
    take(k, 0);
    take(k + 1, 2);
  }
  if (k_size % 2 != 0) take(k_size - 1, 0);
  std::fill(values + k_size * width, values + filled * width, 0.0F);

  const auto left = parts[0].join(parts[2]);
  const auto right = parts[1].join(parts[3]);
  const auto left_scale = Quantizer::scale(d, left.squares, left.peak);
  const auto right_scale = Quantizer::scale(d, right.squares, right.peak);
  hn::StoreU(left_scale, d, scales);
  hn::StoreU(right_scale, d, scales + lanes);
  const auto left_inverse = hn::Div(hn::Set(d, 1.0F), left_scale);
  const auto right_inverse = hn::Div(hn::Set(d, 1.0F), right_scale);
  auto* words = reinterpret_cast<float*>(panel);
  for (int64_t k = 0; k < filled; k += group) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < lanes; ++i, words += width) {
      const float* first = values + (k + i) * width;
      hn::StoreU(Quantizer::word(d, first, lanes * width, left_inverse), d, words);
      hn::StoreU(Quantizer::word(d, first + lanes, lanes * width, right_inverse), d, words + lanes);
    }
  }
  return hn::AllTrue(d, hn::IsFinite(hn::Add(left.squares, right.squares)));
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
