// A shift and a mask bring each weight of a 16-bit lane to its top, where it is a signed multiple of itself, and the
// activations are reordered to match. So no weight is shuffled. Those that share 32 bits share a step of activations.
#include "kernels/matmul/thin_affine.h"

#include <algorithm>
#include <cmath>

#include "core/buffer.h"
#include "kernels/decode.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/thin_affine.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/round-inl.h"
#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace {

using Floats = hn::CappedTag<float, 8>;
using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<int16_t, Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

void prefetch(const Constant& constant, int64_t first, int64_t count) {
  const Dense* dense = constant.as<Dense>();
  const int bits = bits_of(constant.dtype);
  const int64_t end = dense != nullptr ? std::min((first + count) * bits / 8, std::ssize(dense->bytes)) : 0;
  for (int64_t byte = first * bits / 8; byte < end; byte += 64) __builtin_prefetch(&dense->bytes[byte]);
}

template <int kBits>
class AffineDots {
 public:
  AffineDots(const Affine& affine, int64_t depth)
      : affine_(affine),
        vectors_(depth / kPerVector),
        blocks_(affine.scale->shape[1]),
        is_signed_(is_signed_integer(affine.data->dtype)) {
    thread_local Buffer scratch;
    arranged_ = scratch.reserve_for<float>(vectors_ * (kStep + 2));
    blocks_of_ = reinterpret_cast<int32_t*>(arranged_ + vectors_ * kStep);
    const int64_t run = depth / blocks_;
    for (int64_t half = 0, block = 0; half < 2 * vectors_; ++half) {
      if (half * kPerVector / 2 >= (block + 1) * run) ++block;
      blocks_of_[half] = static_cast<int32_t>(block);
    }
  }

  /// Per vector of weights: the rounded activations for each place in a 16-bit lane, their step, and their sum.
  bool arrange(const float* x, const float* sizes) {
    const Floats d;
    auto signal = hn::Zero(d);
    auto noise = hn::Zero(d);
    for (float *to = arranged_, *end = to + vectors_ * kStep; to != end;
         to += kStep, x += kPerVector, sizes += kPerVector) {
      HWY_ALIGN float values[kPerLane][kLanes];
      HWY_ALIGN float weights[kPerLane][kLanes];
      transpose_matrix(x, kPerLane, kLanes, kPerLane, values[0], kLanes);
      transpose_matrix(sizes, kPerLane, kLanes, kPerLane, weights[0], kLanes);
      auto top = hn::Set(d, 1e-30F);
      auto sum = hn::Zero(d);
      auto weight_squares = hn::Zero(d);
      for (int i = 0; i < kPerLane; ++i) {
        const auto size = hn::Load(d, weights[i]);
        const auto weighted = hn::Mul(hn::Load(d, values[i]), size);
        const auto value = hn::IfThenZeroElse(hn::Eq(size, hn::Zero(d)), hn::Load(d, values[i]));
        hn::Store(value, d, values[i]);
        top = hn::Max(top, hn::Abs(value));
        sum = hn::Add(sum, value);
        signal = hn::MulAdd(weighted, weighted, signal);
        weight_squares = hn::MulAdd(size, size, weight_squares);
      }
      noise = hn::MulAdd(hn::Mul(top, top), weight_squares, noise);
      const auto scale = hn::Div(hn::Set(d, kLargest), top);
      for (int i = 0; i < kPlaces; ++i)
        hn::StoreU(round_to_pairs(d, hn::Load(d, values[i]), hn::Load(d, values[kPlaces + i]), scale), d,
                   to + i * kLanes);
      hn::StoreU(hn::Mul(top, hn::Set(d, 1 / kLargest / (1 << (16 - kBits)))), d, to + kPlaces * kLanes);
      hn::StoreU(sum, d, to + (kPlaces + 1) * kLanes);
    }
    // The rounding noise is noise / (12 * kLargest^2), so this keeps it 69 dB down.
    constexpr float kWorstRatio = 100;
    const float total_signal = hn::GetLane(hn::SumOfLanes(d, signal));
    const float total_noise = hn::GetLane(hn::SumOfLanes(d, noise));
    return std::isfinite(total_signal + total_noise) && total_noise <= kWorstRatio * total_signal;
  }

  /// Starts fetching the first weights and scales, which arrive while the activations are arranged.
  void fetch(int64_t first_line) const {
    prefetch(*affine_.data, first_line * vectors_ * kPerVector, kBytesAhead * 8 / kBits);
    if (affine_.scale->shape[0] == affine_.data->shape[0])
      prefetch(*affine_.scale, first_line * blocks_, kGroup * blocks_);
  }

  void add(int64_t first_line, int64_t count, float* sums) const {
    const int64_t lines_per_scale = affine_.data->shape[0] / affine_.scale->shape[0];
    const int64_t step = lines_per_scale == 1 ? blocks_ : 0;
    thread_local Buffer scratch;
    auto* scales = scratch.reserve_for<float>(2 * kGroup * blocks_);
    float* offsets = scales + kGroup * blocks_;
    std::fill_n(offsets, is_signed_ ? 0 : kGroup * blocks_, 0.0F);
    for (int64_t line = first_line, end = first_line + count; line < end;) {
      const int64_t size =
          std::min(lines_per_scale == 1 ? kGroup : lines_per_scale - line % lines_per_scale, end - line);
      decode_floats(*affine_.scale, line / lines_per_scale * blocks_, (size - 1) * step + blocks_, scales);
      if (affine_.offset)
        decode_floats(*affine_.offset, line / lines_per_scale * blocks_, (size - 1) * step + blocks_, offsets);
      prefetch(*affine_.scale, (line + size) * step, size * step);
      const auto* shorts = reinterpret_cast<const int16_t*>(affine_.data->template as<Dense>()->bytes.data()) +
                           line * vectors_ * 2 * kLanes;
      for (int64_t i = 0; i < size; ++i, shorts += vectors_ * 2 * kLanes) {
        *sums++ += affine_.offset || !is_signed_ ? dot<true>(shorts, scales + i * step, offsets + i * step)
                                                 : dot<false>(shorts, scales + i * step, nullptr);
      }
      line += size;
    }
  }

 private:
  /// The lines whose scales are decoded together.
  static constexpr int64_t kGroup = 16;
  static constexpr int64_t kBytesAhead = 2048;
  static constexpr int kPlaces = 16 / kBits;
  static constexpr int kPerLane = 2 * kPlaces;
  static constexpr int64_t kPerVector = kLanes * kPerLane;
  static constexpr int64_t kStep = (kPlaces + 2) * kLanes;
  /// The largest activation for which a lane's sum cannot overflow.
  static constexpr float kLargest = 65536 / kPerLane - 1;  // NOLINT(bugprone-integer-division)

  template <class D>
  static HWY_INLINE hn::Vec<D> spread(D d, const float* values, const int32_t* blocks) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      return hn::Set(d, values[blocks[0]]);
    } else {
      return hn::ConcatUpperLower(d, hn::Set(d, values[blocks[1]]), hn::Set(d, values[blocks[0]]));
    }
  }

  template <int kPlace>
  static HWY_INLINE hn::Vec<Ints> add_places(hn::Vec<Shorts> packed, const float* x, hn::Vec<Ints>& other_sum) {
    const Shorts d;
    auto sum = hn::Zero(Ints());
    auto weights = hn::ShiftLeft<16 - kBits*(kPlace + 1)>(packed);
    if constexpr (kPlace > 0) {
      weights = hn::And(weights, hn::Set(d, -(1 << (16 - kBits))));
      sum = add_places<kPlace - 1>(packed, x, other_sum);
    }
    return hn::ReorderWidenMulAccumulate(Ints(), weights, hn::BitCast(d, hn::LoadU(Floats(), x + kPlace * kLanes)), sum,
                                         other_sum);
  }

  template <bool kHasOffsets>
  HWY_INLINE float dot(const int16_t* shorts, const float* scales, [[maybe_unused]] const float* offsets) const {
    const Floats d;
    // Flipping their top bits makes unsigned weights signed, less half their range.
    [[maybe_unused]] const auto flips = hn::Set(Shorts(), static_cast<int16_t>(is_signed_   ? 0
                                                                               : kBits == 4 ? 0x8888
                                                                                            : 0x8080));
    [[maybe_unused]] const auto lost = hn::Set(d, is_signed_ ? 0.0F : static_cast<float>(1 << (kBits - 1)));
    auto total = hn::Zero(d);
    const float* x = arranged_;
    for (const int32_t *blocks = blocks_of_, *end = blocks + 2 * vectors_; blocks != end;
         blocks += 2, shorts += 2 * kLanes, x += kStep) {
      __builtin_prefetch(shorts + kBytesAhead / 2);
      auto packed = hn::LoadU(Shorts(), shorts);
      if constexpr (kHasOffsets) packed = hn::Xor(packed, flips);
      auto other_sum = hn::Zero(Ints());
      const auto sum = add_places<kPlaces - 1>(packed, x, other_sum);
      auto part =
          hn::Mul(hn::ConvertTo(d, hn::RearrangeToOddPlusEven(sum, other_sum)), hn::LoadU(d, x + kPlaces * kLanes));
      if constexpr (kHasOffsets)
        part = hn::MulAdd(hn::Sub(lost, spread(d, offsets, blocks)), hn::LoadU(d, x + (kPlaces + 1) * kLanes), part);
      total = hn::MulAdd(part, spread(d, scales, blocks), total);
    }
    return hn::GetLane(hn::SumOfLanes(d, total));
  }

  const Affine& affine_;
  int64_t vectors_;
  int64_t blocks_;
  bool is_signed_;
  float* arranged_ = nullptr;
  int32_t* blocks_of_ = nullptr;  ///< For each half of each vector.
};

template <int kBits>
bool add_dots_with(const float* x, const Affine& affine, const float* sizes, Range lines, int64_t depth, float* sums) {
  AffineDots<kBits> dots(affine, depth);
  dots.fetch(lines.first);
  if (!dots.arrange(x, sizes)) return false;
  dots.add(lines.first, lines.count, sums);
  return true;
}

}  // namespace

bool add_lane_dots(const float* x, const Affine& affine, const float* sizes, Range lines, int64_t depth, float* sums) {
  return (bits_of(affine.data->dtype) == 4 ? add_dots_with<4> : add_dots_with<8>)(x, affine, sizes, lines, depth, sums);
}
#else
bool add_lane_dots(const float*, const Affine&, const float*, Range, int64_t, float*) { return false; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(add_lane_dots);

bool has_affine_dots(const Matrix& weights, int64_t depth) {
  const Affine* affine = weights.stored != nullptr ? weights.stored->as<Affine>() : nullptr;
  if (affine == nullptr || affine->data->as<Dense>() == nullptr || !is_integer(affine->data->dtype) ||
      !is_line_major(weights))
    return false;
  const int bits = bits_of(affine->data->dtype);
  const Shape& shape = weights.stored->shape;
  const Shape& blocks = affine->scale->shape;
  if ((bits != 4 && bits != 8) || shape.rank() < 2 || shape.count(1, shape.rank()) != depth ||
      weights.line_stride != depth)
    return false;
  return depth * bits % 256 == 0 && blocks.count(2, shape.rank()) == 1 && depth / blocks[1] * bits % 128 == 0;
}

bool add_affine_dots(const float* x, const Matrix& weights, const float* weight_sizes, Range lines, int64_t depth,
                     float* sums) {
  return HWY_DYNAMIC_DISPATCH(add_lane_dots)(x, *weights.stored->as<Affine>(), weight_sizes,
                                             {weights.first / depth + lines.first, lines.count}, depth, sums);
}

}  // namespace milrun::kernels
#endif
