// GEMV with int4 or int8 weights that are read in place, from their file, and one row of activations in int16.
//
// A 16-bit lane of the file holds four int4 weights, or two int8, each in its own "place". A shift and a mask bring one
// place to the top of the lane, where it is an int16 that is 2^12 (or 2^8) times the weight. That goes into the CPU's
// multiply-add of int16 pairs. The activations are reordered once to match the places, so no weight is ever shuffled.
//
// Each 32-bit lane sums the terms of its own 8 (or 4) weights, and those activations share one scale. The sum is then
// converted to float, and multiplied by that scale and by the weights'.

#include <algorithm>
#include <cmath>

#include "core/buffer.h"
#include "core/made_once.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/noise_guard.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/gemv_affine.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/quantize-inl.h"
#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace {

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<int16_t, Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

void prefetch(const Constant& constant, int64_t first, int64_t count) {
  const Dense* dense = constant.as<Dense>();
  const int bits = bits_of(constant.dtype);
  const int64_t end = dense != nullptr ? std::min((first + count) * bits / 8, std::ssize(dense->bytes)) : 0;
  for (int64_t byte = first * bits / 8; byte < end; byte += 64) __builtin_prefetch(&dense->bytes[byte]);
}

template <int kBits, bool kHasVnni>
class AffineDots {
 public:
  AffineDots(const Affine& affine, int64_t k_size)
      : affine_(affine),
        k_size_(k_size),
        vectors_(ceil_div(k_size, kPerVector)),
        blocks_(affine.scale->shape[1]),
        is_signed_(is_signed_integer(affine.data->dtype)) {
    thread_local Buffer scratch;
    x_ = scratch.reserve_for<QuantizedX>(vectors_);
  }

  /// Fills `x_`. Returns false if the activations are not finite, or would lose too much.
  bool quantize(const float* all_x, const Equalization& equalization) {
    const Floats d;
    const int64_t run = k_size_ / blocks_;
    auto signal = hn::Zero(d);
    auto noise = hn::Zero(d);
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      QuantizedX& to = x_[vector];
      // The last vector ends with the row, and so may overlap the one before.
      const int64_t first = std::min(vector * kPerVector, k_size_ - kPerVector);
      const auto is_repeated = hn::FirstN(d, (vector * kPerVector - first) / kPerLane);
      to.first_short = first / kPlaces;
      to.first_block = first / run;
      const auto middles =
          hn::MulAdd(hn::Iota(d, 0.5F), hn::Set(d, kPerLane), hn::Set(d, static_cast<float>(first % run)));
      hn::Store(hn::ConvertTo(Ints(), hn::Div(middles, hn::Set(d, static_cast<float>(run)))), Ints(), to.blocks);
      const float* x = all_x + first;
      const float* rms = equalization.for_activations.data() + first;
      HWY_ALIGN float values[kPerLane][kLanes];
      HWY_ALIGN float weights[kPerLane][kLanes];
      transpose_matrix(x, kPerLane, kLanes, kPerLane, values[0], kLanes);
      transpose_matrix(rms, kPerLane, kLanes, kPerLane, weights[0], kLanes);
      auto top = hn::Set(d, 1e-30F);
      auto weight_squares = hn::Zero(d);
      for (int i = 0; i < kPerLane; ++i) {
        const auto column_rms = hn::IfThenZeroElse(is_repeated, hn::Load(d, weights[i]));
        const auto weighted = hn::Mul(hn::Load(d, values[i]), column_rms);
        const auto value = hn::IfThenZeroElse(hn::Eq(column_rms, hn::Zero(d)), hn::Load(d, values[i]));
        hn::Store(value, d, values[i]);
        top = hn::Max(top, hn::Abs(value));
        signal = hn::MulAdd(weighted, weighted, signal);
        weight_squares = hn::MulAdd(column_rms, column_rms, weight_squares);
      }
      noise = hn::MulAdd(hn::Mul(top, top), weight_squares, noise);
      const auto inverse = hn::Div(hn::Set(d, kLargest), top);
      for (int i = 0; i < kPlaces; ++i)
        hn::Store(quantize_pairs(d, hn::Load(d, values[i]), hn::Load(d, values[kPlaces + i]), inverse), d,
                  to.places[i]);
      hn::Store(hn::Mul(top, hn::Set(d, 1 / kLargest / (1 << (16 - kBits)))), d, to.x_scales);
      // The weights' offsets are multiplied by the sum of the quantized activations, and not of the exact ones. A
      // weight that equals its offset then gives exactly zero.
      auto sum = hn::Zero(d);
      for (const auto& value : values) {
        const auto shifted = hn::MulAdd(hn::Load(d, value), inverse, hn::Set(d, kRounder));
        sum = hn::Add(sum, hn::Sub(shifted, hn::Set(d, kRounder)));
      }
      hn::Store(hn::Mul(sum, hn::Mul(top, hn::Set(d, 1 / kLargest))), d, to.sums);
    }
    const float variance =
        hn::GetLane(hn::SumOfLanes(d, noise)) / (12 * kLargest * kLargest * static_cast<float>(k_size_));
    return hn::AllTrue(d, hn::IsFinite(signal)) &&
           is_above_noise(all_x, equalization.for_activations, equalization.most_unused, variance);
  }

  /// Prefetches the first weights and scales, which arrive while the activations are quantized. That saves 1.5%.
  void fetch(int64_t first_row) const {
    prefetch(*affine_.data, first_row * k_size_, kBytesAhead * 8 / kBits + kRows * k_size_);
    if (affine_.scale->shape[0] == affine_.data->shape[0])
      prefetch(*affine_.scale, first_row * blocks_, kGroup * blocks_);
  }

  void add(int64_t first_row, int64_t count, float* sums) const {
    const int64_t rows_per_scale = affine_.data->shape[0] / affine_.scale->shape[0];
    const int64_t scale_stride = rows_per_scale == 1 ? blocks_ : 0;
    thread_local Buffer scratch;
    // A whole vector is loaded at the last scale.
    auto* scales = scratch.reserve_for<float>(2 * kGroup * blocks_ + kLanes);
    float* offsets = scales + kGroup * blocks_;
    std::fill_n(offsets, is_signed_ ? 0 : kGroup * blocks_, 0.0F);
    for (int64_t row = first_row, end = first_row + count; row < end;) {
      const int64_t group = std::min(rows_per_scale == 1 ? kGroup : rows_per_scale - row % rows_per_scale, end - row);
      decode_floats(*affine_.scale, row / rows_per_scale * blocks_, (group - 1) * scale_stride + blocks_, scales);
      if (affine_.offset)
        decode_floats(*affine_.offset, row / rows_per_scale * blocks_, (group - 1) * scale_stride + blocks_, offsets);
      // Prefetching the next group's scales saves 2%.
      prefetch(*affine_.scale, (row + group) * scale_stride, group * scale_stride);
      const auto* shorts =
          reinterpret_cast<const int16_t*>(affine_.data->template as<Dense>()->bytes.data()) + row * k_size_ / kPlaces;
      (affine_.offset || !is_signed_ ? add_group<true>
                                     : add_group<false>)(*this, shorts, {scales, offsets, scale_stride}, group, sums);
      sums += group;
      row += group;
    }
  }

 private:
  /// The rows whose scales are decoded together.
  static constexpr int64_t kGroup = 16;
  /// How far beyond the next rows to prefetch. Without that, a decode step of SmolLM2 in int4 takes 54% longer.
  static constexpr int64_t kBytesAhead = 2048;
  /// The rows that share each load of activations.
  static constexpr int kRows = 4;
  static constexpr int kPlaces = 16 / kBits;
  static constexpr int kPerLane = 2 * kPlaces;
  static constexpr int64_t kPerVector = kLanes * kPerLane;

  /// A weight at the top of an int16 is at most 2^15, so a sum of kPerLane terms stays below 2^31 if no activation is
  /// larger than this.
  static constexpr float kLargest = 65536 / kPerLane - 1;  // NOLINT(bugprone-integer-division)

  /// The activations that meet one vector of a row's weights.
  struct alignas(64) QuantizedX {
    float places[kPlaces][kLanes];  ///< Pairs of int16, for each place in a 16-bit lane.
    float x_scales[kLanes];
    float sums[kLanes];
    int32_t blocks[kLanes];  ///< The block of the weights' scales, counted from `first_block`.
    int64_t first_block;
    int64_t first_short;
  };

  struct Scales {
    const float* scales;
    const float* offsets;
    int64_t row_stride;
  };

  template <int kPlace, int kCount>
  static HWY_INLINE void add_places(const hn::Vec<Shorts>* packed, const QuantizedX& x, hn::Vec<Ints>* sums,
                                    hn::Vec<Ints>* other_sums) {
    const Shorts d;
    const auto activations = hn::BitCast(d, hn::Load(Floats(), x.places[kPlace]));
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      auto weights = hn::ShiftLeft<16 - kBits*(kPlace + 1)>(packed[i]);
      if constexpr (kPlace > 0) weights = hn::And(weights, hn::Set(d, -(1 << (16 - kBits))));
#if HWY_TARGET == HWY_AVX3
      if constexpr (kHasVnni) {
        asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums[i].raw) : "v"(weights.raw), "v"(activations.raw));
        continue;
      }
#endif
      sums[i] = hn::ReorderWidenMulAccumulate(Ints(), weights, activations, sums[i], other_sums[i]);
    }
    if constexpr (kPlace > 0) add_places<kPlace - 1, kCount>(packed, x, sums, other_sums);
  }

  template <bool kHasOffsets, int kCount>
  HWY_INLINE void add_rows(const int16_t* shorts, Scales from, float* sums) const {
    const Floats d;
    // Flipping their top bits makes unsigned weights signed, less half their range.
    [[maybe_unused]] const auto flips = hn::Set(Shorts(), static_cast<int16_t>(is_signed_   ? 0
                                                                               : kBits == 4 ? 0x8888
                                                                                            : 0x8080));
    [[maybe_unused]] const auto half_range = hn::Set(d, is_signed_ ? 0.0F : static_cast<float>(1 << (kBits - 1)));
    const int64_t stride = k_size_ / kPlaces;
    const auto* upcoming = reinterpret_cast<const std::byte*>(shorts + kCount * stride) + kBytesAhead;
    hn::Vec<Floats> totals[kCount];
#pragma GCC unroll 4
    for (auto& total : totals) total = hn::Zero(d);
    for (const QuantizedX *x = x_, *end = x + vectors_; x != end; ++x, upcoming += sizeof totals) {
#pragma GCC unroll 4
      for (size_t byte = 0; byte < sizeof totals; byte += 64) __builtin_prefetch(upcoming + byte);
      hn::Vec<Shorts> packed[kCount];
      hn::Vec<Ints> dots[kCount];
      hn::Vec<Ints> other_dots[kCount];
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        packed[i] = hn::LoadU(Shorts(), shorts + i * stride + x->first_short);
        if constexpr (kHasOffsets) packed[i] = hn::Xor(packed[i], flips);
        dots[i] = other_dots[i] = hn::Zero(Ints());
      }
      add_places<kPlaces - 1, kCount>(packed, *x, dots, other_dots);
      const auto blocks = hn::SetTableIndices(d, x->blocks);
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        const int64_t block = i * from.row_stride + x->first_block;
        auto part =
            hn::Mul(hn::ConvertTo(d, hn::RearrangeToOddPlusEven(dots[i], other_dots[i])), hn::Load(d, x->x_scales));
        if constexpr (kHasOffsets) {
          const auto offsets = hn::TableLookupLanes(hn::LoadU(d, from.offsets + block), blocks);
          part = hn::MulAdd(hn::Sub(half_range, offsets), hn::Load(d, x->sums), part);
        }
        totals[i] = hn::MulAdd(part, hn::TableLookupLanes(hn::LoadU(d, from.scales + block), blocks), totals[i]);
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) sums[i] += hn::GetLane(hn::SumOfLanes(d, totals[i]));
  }

  template <bool kHasOffsets>
  static void add_group(const AffineDots& dots, const int16_t* shorts, Scales from, int64_t count, float* sums) {
    for (int64_t i = 0; i < count; i += count - i >= kRows ? kRows : 1) {
      const int16_t* row = shorts + i * dots.k_size_ / kPlaces;
      const Scales own{from.scales + i * from.row_stride, from.offsets + i * from.row_stride, from.row_stride};
      if (count - i >= kRows) {
        dots.add_rows<kHasOffsets, kRows>(row, own, sums + i);
      } else {
        dots.add_rows<kHasOffsets, 1>(row, own, sums + i);
      }
    }
  }

  const Affine& affine_;
  int64_t k_size_;
  int64_t vectors_;
  int64_t blocks_;
  bool is_signed_;
  QuantizedX* x_ = nullptr;
};

template <int kBits, bool kHasVnni>
bool add_dots_with(const float* x, const Affine& affine, const Equalization& equalization, Range rows, int64_t k_size,
                   float* sums) {
  AffineDots<kBits, kHasVnni> dots(affine, k_size);
  dots.fetch(rows.first);
  if (!dots.quantize(x, equalization)) return false;
  dots.add(rows.first, rows.count, sums);
  return true;
}

}  // namespace

bool add_target_affine_dots(const float* x, const Affine& affine, const Equalization& equalization, Range rows,
                            int64_t k_size, float* sums) {
  auto add = bits_of(affine.data->dtype) == 4 ? add_dots_with<4, false> : add_dots_with<8, false>;
#if HWY_TARGET == HWY_AVX3
  if (made_once<has_avx512_vnni>() && bits_of(affine.data->dtype) == 4) add = add_dots_with<4, true>;
#endif
  return add(x, affine, equalization, rows, k_size, sums);
}
#else
bool add_target_affine_dots(const float*, const Affine&, const Equalization&, Range, int64_t, float*) { return false; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(add_target_affine_dots);

bool suits_gemv_affine(const Matrix& weights, int64_t k_size) {
  const Affine* affine = weights.stored != nullptr ? weights.stored->as<Affine>() : nullptr;
  if (affine == nullptr || affine->data->as<Dense>() == nullptr || !is_integer(affine->data->dtype) ||
      !is_row_major(weights))
    return false;
  const int bits = bits_of(affine->data->dtype);
  const Shape& shape = weights.stored->shape;
  const Shape& blocks = affine->scale->shape;
  if ((bits != 4 && bits != 8) || shape.rank() < 2 || shape.count(1, shape.rank()) != k_size ||
      weights.row_stride != k_size)
    return false;
  // A row has to fill the widest vector, and its positions have to be exact as floats.
  if (k_size * bits < 512 || k_size > 1 << 20) return false;
  return blocks.count(2, shape.rank()) == 1 && k_size / blocks[1] * bits % 32 == 0;
}

bool add_affine_dots(const float* x, const Matrix& weights, const Equalization& equalization, Range rows,
                     int64_t k_size, float* sums) {
  return HWY_DYNAMIC_DISPATCH(add_target_affine_dots)(x, *weights.stored->as<Affine>(), equalization,
                                                      {weights.first / k_size + rows.first, rows.count}, k_size, sums);
}

}  // namespace milrun::kernels
#endif
