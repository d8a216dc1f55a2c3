// What the two LUT GEMMs for AVX-512 have in common: their indices, their tables, and how their sums become results.
#if defined(MILRUN_KERNELS_MATMUL_TERNARY_LOOKUPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_MATMUL_TERNARY_LOOKUPS_INL_H
#undef MILRUN_KERNELS_MATMUL_TERNARY_LOOKUPS_INL_H
#else
#define MILRUN_KERNELS_MATMUL_TERNARY_LOOKUPS_INL_H
#endif

#include <algorithm>
#include <array>

#include "kernels/matmul/ternary_lookups.h"
#include "kernels/transpose-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE::luts {

using Bytes = hn::ScalableTag<uint8_t>;
using Shorts = hn::ScalableTag<int16_t>;
using Ints = hn::ScalableTag<int32_t>;
using Floats = hn::ScalableTag<float>;
inline constexpr int64_t kBlock = TernaryWeights::kBlock;
inline constexpr int64_t kVectorBytes = 64;
inline constexpr int64_t kLanes = 16;
/// Channel i of a vector is the low half of its 32-bit lane i, and channel 16 + i the high half.
inline constexpr int64_t kVectorChannels = 2 * kLanes;
inline constexpr int kVectors = kLookupChannels / kVectorChannels;

/// The columns of a pass that each LUT covers. A stored byte gives its first three weights to one LUT, and those left
/// over share the last three.
inline constexpr int kTables = 11;
inline constexpr int kTableColumns[kTables][3] = {{0, 1, 2},    {4, 5, 6},    {8, 9, 10},   {12, 13, 14},
                                                  {16, 17, 18}, {20, 21, 22}, {24, 25, 26}, {28, 29, 30},
                                                  {3, 11, 19},  {7, 15, 23},  {27, 31, -1}};
/// A shuffle ignores the high byte of an index, so that holds the index for the next table.
inline constexpr int64_t kPairBytes = kVectors * kVectorBytes;
inline constexpr int64_t kPassBytes = (kTables + 1) / 2 * kPairBytes;
static_assert(kBlockPasses * kPassBytes == kLookupBytes);

/// Turns stored weights into digits of an index in base 3. A LUT of bytes interleaves a pair of tables, so its indices
/// are doubled, and 1 is added to the second. It also gives the last two columns a table each.
template <bool kIsForBytes>
class Digits {
 public:
  explicit Digits(const std::array<int, 4>& signs) {
    for (int nibble = 0; nibble < 16; ++nibble) {
      const int low = (signs[nibble % 4] + 1) * (kIsForBytes ? 2 : 1);
      const int high = (signs[nibble / 4] + 1) * (kIsForBytes ? 2 : 1);
      first_two_[nibble] = low + 3 * high;
      third_[nibble] = 9 * low;
      for (int place = 0, unit = 1; place < 3; ++place, unit *= 3) fourth_[place][nibble] = unit * high;
    }
  }

  /// `low` and `high` hold a pass of 16 channels each, as two vectors of 16 weights a lane.
  HWY_INLINE void write_pass(const float* low, const float* high, std::byte* out) const {
    const Bytes d;
    const auto digits = [&](const uint8_t* table, hn::Vec<Bytes> nibbles)
                            HWY_ATTR { return hn::TableLookupBytes(hn::LoadDup128(d, table), nibbles); };
    const auto store = [&](int pair, auto indices) HWY_ATTR {
      const auto second = hn::Set(Shorts(), kIsForBytes ? 0x100 : 0);
      hn::Store(hn::BitCast(d, hn::Or(hn::BitCast(Shorts(), indices), second)), d,
                reinterpret_cast<uint8_t*>(out + pair * kPairBytes));
    };
    auto left_over = hn::Zero(d);
#pragma GCC unroll 4
    for (int pair = 0; pair < 4; ++pair) {
      const auto a = hn::BitCast(Ints(), hn::Load(Floats(), low + pair / 2 * kLanes));
      const auto b = hn::BitCast(Ints(), hn::Load(Floats(), high + pair / 2 * kLanes));
      const auto stored = hn::OddEven(hn::BitCast(Shorts(), pair % 2 == 0 ? hn::ShiftLeft<16>(b) : b),
                                      hn::BitCast(Shorts(), pair % 2 == 0 ? a : hn::ShiftRight<16>(a)));
      const auto upper = hn::ShiftRight<4>(hn::BitCast(d, stored));
      store(pair, hn::Add(digits(first_two_, hn::And(hn::BitCast(d, stored), hn::Set(d, 15))), digits(third_, upper)));
      if (pair < 3) {
        left_over = hn::Add(left_over, digits(fourth_[pair], upper));
      } else if constexpr (kIsForBytes) {
        store(5, digits(fourth_[0], upper));
      } else {
        store(5, hn::Vec<Shorts>{_mm512_maddubs_epi16(digits(fourth_[0], upper).raw, _mm512_set1_epi16(0x0301))});
      }
    }
    store(4, left_over);
  }

 private:
  alignas(16) uint8_t first_two_[16];
  alignas(16) uint8_t third_[16];
  alignas(16) uint8_t fourth_[3][16];
};

template <bool kIsForBytes>
void find_indices(const std::array<int, 4>& signs, const uint8_t* stored, int64_t stride, int64_t channels,
                  const Lookups& out) {
  constexpr int64_t kBlockBytes = kBlock / 4;
  constexpr int64_t kBlockWords = kBlockBytes / sizeof(float);
  const Digits<kIsForBytes> digits(signs);
  HWY_ALIGN float across[2][kMostLookupBlocks * kBlockWords * kLanes] = {};
  for (int64_t first = 0; first < out.channels; first += kVectorChannels) {
    for (int64_t half = 0; half < 2; ++half) {
      const int64_t channel = first + half * kLanes;
      if (channel >= channels) continue;
      // The next channels come from the file. Prefetching them saves the 2-bit Parakeet 2% of its time.
      for (int64_t ahead = channel + kVectorChannels; ahead < std::min(channels, channel + kVectorChannels + kLanes);
           ++ahead) {
        for (int64_t byte = 0; byte < out.blocks * kBlockBytes; byte += 64)
          __builtin_prefetch(stored + ahead * stride + byte);
      }
      transpose_matrix(reinterpret_cast<const float*>(stored + channel * stride), stride / int64_t{sizeof(float)},
                       std::min(kLanes, channels - channel), out.blocks * kBlockWords, across[half], kLanes);
    }
    for (int64_t block = 0; block < out.blocks; ++block) {
      std::byte* to = out.indices + (block * out.channels + first) / kLookupChannels * kLookupBytes +
                      first % kLookupChannels / kVectorChannels * kVectorBytes;
      for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
        const int64_t at = (block * kBlockWords + 2 * pass) * kLanes;
        digits.write_pass(across[0] + at, across[1] + at, to + pass * kPassBytes);
      }
    }
  }
}

template <class D>
HWY_INLINE auto twice(D /*d*/, hn::Vec<D> values) {
  const auto whole = hn::NearestInt(values);
  const hn::RebindToSigned<D> ints;
  return hn::Or(hn::ShiftLeft<16>(whole), hn::And(whole, hn::Set(ints, 0xFFFF)));
}

HWY_INLINE hn::Vec<Shorts> broadcast(int32_t both) { return hn::BitCast(Shorts(), hn::Set(Ints(), both)); }

/// The 27 signed sums of three columns of `activations`, which are as `twice` gives them. A column of -1 is left out.
HWY_INLINE hn::Vec<Shorts> signed_sums(const int32_t* activations, const int* columns) {
  alignas(64) static constexpr auto kSigns = [] {
    std::array<std::array<int16_t, kVectorChannels>, 3> signs{};
    for (int place = 0, unit = 1; place < 3; ++place, unit *= 3) {
      for (int i = 0; i < kVectorChannels; ++i) signs[place][i] = static_cast<int16_t>(i / unit % 3 - 1);
    }
    return signs;
  }();
  const Shorts d;
  const auto term = [&](int place) HWY_ATTR __attribute__((always_inline)) {
    const int k = columns[place];
    return k < 0 ? hn::Zero(d) : hn::Mul(broadcast(activations[k]), hn::Load(d, kSigns[place].data()));
  };
  return hn::Add(hn::Add(term(0), term(1)), term(2));
}

template <int kRows>
using Sums = hn::Vec<Shorts>[kRows][kVectors];

/// kLookupChannels columns of some rows of the result.
struct Strip {
  const std::byte* indices;
  const float* scales;
  const float* start;
  int64_t start_stride;
  float* out;
  int64_t out_stride;
};

template <int kRows>
HWY_INLINE void add_to_results(const Sums<kRows>& sums, const float* x_scales, const Strip& strip) {
  const Floats df;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    const auto x_scale = hn::Set(df, x_scales[i]);
#pragma GCC unroll 8
    for (int half = 0; half < 2 * kVectors; ++half) {
      // Each int16 ends up in the top of its 32-bit lane, and `x_scale` is 2^16 times smaller to make up for that.
      const auto pairs = hn::BitCast(Ints(), sums[i][half / 2]);
      const auto top = half % 2 == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(Ints(), -0x10000));
      const auto value = hn::Mul(hn::ConvertTo(df, top), x_scale);
      const auto start = hn::LoadU(df, strip.start + i * strip.start_stride + half * kLanes);
      hn::StoreU(hn::MulAdd(value, hn::Load(df, strip.scales + half * kLanes), start), df,
                 strip.out + i * strip.out_stride + half * kLanes);
    }
  }
}

/// Visits the strips of one block.
template <class Visit>
HWY_INLINE void for_each_strip(const LutRows& job, int64_t block, const Visit& visit) {
  static constexpr float kZeros[kMostLookupChannels] = {};
  const int64_t channels = job.weights.channels;
  const bool is_first = block == 0 && !job.accumulates;
  Strip strip{.indices = job.weights.indices + block * channels / kLookupChannels * kLookupBytes,
              .scales = job.weights.scales + block * channels,
              .start = !is_first             ? job.out
                       : job.bias != nullptr ? job.bias
                                             : kZeros,
              .start_stride = is_first ? 0 : job.out_stride,
              .out = job.out,
              .out_stride = job.out_stride};
  for (int64_t i = 0; i < channels / kLookupChannels; ++i) {
    visit(strip);
    strip.indices += kLookupBytes;
    strip.scales += kLookupChannels;
    strip.start += kLookupChannels;
    strip.out += kLookupChannels;
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE::luts
HWY_AFTER_NAMESPACE();
#endif

#endif
