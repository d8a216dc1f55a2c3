// The LUT GEMM of ternary.h with each LUT in a register, for AVX-512.
//
// Each 16-bit lane is a channel. For three columns of one row of activations, a LUT holds all 27 signed sums. One
// vpermw looks it up for 32 channels, so 96 weights cost a shuffle and an add. Each thread turns the weights that it
// needs into indices, and then uses them for six rows at a time.
#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/ternary.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/ternary_register_luts.cpp"
#include <hwy/foreach_target.h>

#include "kernels/transpose-inl.h"

// Highway includes this file once for each instruction set, and these are defined only the first time.
#ifndef MILRUN_KERNELS_MATMUL_TERNARY_REGISTER_LUTS_CPP_TYPES
#define MILRUN_KERNELS_MATMUL_TERNARY_REGISTER_LUTS_CPP_TYPES
namespace milrun::kernels {
namespace {

/// Six rows by four vectors of channels take 24 of the 32 registers.
constexpr int64_t kLookupRows = 6;
constexpr int64_t kLookupChannels = 128;
/// The indices for one block of kLookupChannels channels: 4 passes of 6 pairs of bytes for each.
constexpr int64_t kLookupBytes = 48 * kLookupChannels;
/// The indices of 1024 channels then take 400 kB, and stay in L2.
constexpr int64_t kMostLookupBlocks = 8;

/// Some blocks of some channels, which are filled up to a multiple of kLookupChannels.
struct Lookups {
  int64_t channels = 0;
  int64_t blocks = 0;
  std::byte* indices = nullptr;  ///< [block, channels / kLookupChannels, kLookupBytes]
  float* scales = nullptr;       ///< [block, channel]
};

/// At most kLookupRows rows times all of `weights`.
struct LutRows {
  const float* activations = nullptr;
  int64_t row_stride = 0;
  int64_t rows = 0;
  const float* weight_rms = nullptr;  ///< Per column, as Equalization::for_activations.
  Lookups weights;
  /// Room for an even number of rows of `weights.channels` results.
  float* out = nullptr;
  int64_t out_stride = 0;
  bool accumulates = false;  ///< Else the sums start from the bias, which may be null.
  const float* bias = nullptr;
  /// One scale for each block, and not for each pass. That saves a twentieth of the time, and costs 10 dB.
  bool is_coarse = false;
  TableNoise* noise = nullptr;  ///< Per row, added to.
};

/// Both are null on other instruction sets.
struct RegisterLutKernels {
  /// Fills `out.indices` from `channels` channels that are `stride` bytes apart.
  void (*find_indices)(const std::array<int, 4>& signs, const std::uint8_t* stored, int64_t stride, int64_t channels,
                       const Lookups& out) = nullptr;
  void (*multiply)(const LutRows&) = nullptr;
};

}  // namespace
}  // namespace milrun::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
namespace {

using Bytes = hn::ScalableTag<uint8_t>;
using Shorts = hn::ScalableTag<int16_t>;
using Ints = hn::ScalableTag<int32_t>;
using Floats = hn::ScalableTag<float>;
constexpr int64_t kBlock = TernaryWeights::kBlock;
constexpr int64_t kVectorBytes = 64;
constexpr int64_t kLanes = 16;
/// Channel i of a vector is the low half of its 32-bit lane i, and channel 16 + i the high half.
constexpr int64_t kVectorChannels = 2 * kLanes;
constexpr int kVectors = kLookupChannels / kVectorChannels;

/// The columns of a pass that each LUT covers. A stored byte gives its first three weights to one LUT, and those left
/// over share the last three.
constexpr int kTables = 11;
constexpr int kTableColumns[kTables][3] = {{0, 1, 2},    {4, 5, 6},    {8, 9, 10},   {12, 13, 14},
                                           {16, 17, 18}, {20, 21, 22}, {24, 25, 26}, {28, 29, 30},
                                           {3, 11, 19},  {7, 15, 23},  {27, 31, -1}};
/// A shuffle ignores the high byte of an index, so that holds the index for the next table.
constexpr int64_t kPairBytes = kVectors * kVectorBytes;
constexpr int64_t kPassBytes = (kTables + 1) / 2 * kPairBytes;
static_assert(kBlockPasses * kPassBytes == kLookupBytes);

/// Turns stored weights into digits of an index in base 3.
class Digits {
 public:
  explicit Digits(const std::array<int, 4>& signs) {
    for (int nibble = 0; nibble < 16; ++nibble) {
      const int low = signs[nibble % 4] + 1;
      const int high = signs[nibble / 4] + 1;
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
      hn::Store(hn::BitCast(d, indices), d, reinterpret_cast<uint8_t*>(out + pair * kPairBytes));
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

void find_indices(const std::array<int, 4>& signs, const uint8_t* stored, int64_t stride, int64_t channels,
                  const Lookups& out) {
  constexpr int64_t kBlockBytes = kBlock / 4;
  constexpr int64_t kBlockWords = kBlockBytes / sizeof(float);
  const Digits digits(signs);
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

/// One block of one row. Each int32 holds the same int16 twice, since only a whole lane is broadcast for free.
struct QuantizedRun {
  HWY_ALIGN int32_t activations[kBlock];
  HWY_ALIGN int32_t shares[kBlockPasses];  ///< A pass's scale over the block's, in 32768ths.
  float x_scale;
};

template <class D>
HWY_INLINE auto twice(D /*d*/, hn::Vec<D> values) {
  const auto whole = hn::NearestInt(values);
  const hn::RebindToSigned<D> ints;
  return hn::Or(hn::ShiftLeft<16>(whole), hn::And(whole, hn::Set(ints, 0xFFFF)));
}

void quantize_activations(const LutRows& job, int64_t row, QuantizedRun* quantized) {
  const float* activations = job.activations + row * job.row_stride;
  const float* weight_rms = job.weight_rms;
  TableNoise& noise = job.noise[row];
  const Floats d;
  const hn::Full128<float> passes;
  auto signal = hn::Zero(d);
  for (int64_t block = 0; block < job.weights.blocks; ++block, activations += kBlock, weight_rms += kBlock) {
    hn::Vec<Floats> kept[kBlock / kLanes];
    hn::Vec<Floats> sums[kBlockPasses];
#pragma GCC unroll 8
    for (int i = 0; i < kBlock / kLanes; ++i) {
      const auto size = hn::LoadU(d, weight_rms + i * kLanes);
      const auto value = hn::LoadU(d, activations + i * kLanes);
      const auto weighted = hn::Mul(value, size);
      signal = hn::MulAdd(weighted, weighted, signal);
      kept[i] = hn::IfThenZeroElse(hn::Eq(size, hn::Zero(d)), value);
      sums[i / 2] = i % 2 == 0 ? hn::Abs(kept[i]) : hn::Add(sums[i / 2], hn::Abs(kept[i]));
    }
    transpose_blocks(d, sums);
    const auto quarters = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
    const auto pairs = hn::Add(hn::LowerHalf(quarters), hn::UpperHalf(hn::Half<Floats>(), quarters));
    const auto magnitudes = hn::Add(hn::LowerHalf(pairs), hn::UpperHalf(passes, pairs));
    const auto total = hn::Add(hn::SumOfLanes(passes, magnitudes), hn::Set(passes, kLeastMagnitude));
    const auto exact = hn::Div(hn::Mul(job.is_coarse ? total : magnitudes, hn::Set(passes, 32768.0F)), total);
    const auto shares = hn::Min(hn::Add(hn::Floor(exact), hn::Set(passes, 1.0F)), hn::Set(passes, 32767.0F));
    HWY_ALIGN float inverses[kBlockPasses];
    hn::Store(hn::Div(hn::Set(passes, kLargestSum * 32768), hn::Mul(total, shares)), passes, inverses);
    hn::Store(twice(passes, shares), hn::Full128<int32_t>(), quantized[block].shares);
    quantized[block].x_scale = hn::GetLane(total) * (0x1p-16F / kLargestSum);
    noise.noise += hn::GetLane(total) * hn::GetLane(total);
#pragma GCC unroll 8
    for (int i = 0; i < kBlock / kLanes; ++i)
      hn::Store(twice(d, hn::Mul(kept[i], hn::Set(d, inverses[i / 2]))), Ints(),
                quantized[block].activations + i * kLanes);
  }
  noise.signal += hn::GetLane(hn::SumOfLanes(d, signal));
}

/// For one block.
struct Tables {
  HWY_ALIGN int16_t entries[kBlockPasses][kTables][kLookupRows][kVectorChannels];
  int32_t shares[kBlockPasses][kLookupRows];
  float x_scales[kLookupRows];
};

HWY_INLINE hn::Vec<Shorts> broadcast(int32_t both) { return hn::BitCast(Shorts(), hn::Set(Ints(), both)); }

void build_tables(const QuantizedRun& quantized, int64_t row, Tables& tables) {
  alignas(64) static constexpr auto kSigns = [] {
    std::array<std::array<int16_t, kVectorChannels>, 3> signs{};
    for (int place = 0, unit = 1; place < 3; ++place, unit *= 3) {
      for (int i = 0; i < kVectorChannels; ++i) signs[place][i] = static_cast<int16_t>(i / unit % 3 - 1);
    }
    return signs;
  }();
  const Shorts d;
  tables.x_scales[row] = quantized.x_scale;
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    tables.shares[pass][row] = quantized.shares[pass];
    const int32_t* activations = quantized.activations + pass * kPassColumns;
#pragma GCC unroll 11
    for (int table = 0; table < kTables; ++table) {
      const auto term = [&](int place) HWY_ATTR {
        const int k = kTableColumns[table][place];
        return k < 0 ? hn::Zero(d) : hn::Mul(broadcast(activations[k]), hn::Load(d, kSigns[place].data()));
      };
      hn::Store(hn::Add(hn::Add(term(0), term(1)), term(2)), d, tables.entries[pass][table][row]);
    }
  }
}

template <int kRows>
using Sums = hn::Vec<Shorts>[kRows][kVectors];

/// In assembly, as compilers reorder integer sums until they spill.
template <bool kIsFirst, int kRows>
HWY_INLINE void look_up(const int16_t* tables, const hn::Vec<Shorts>* indices, Sums<kRows>& sums) {
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    const auto table = hn::Load(Shorts(), tables + i * kVectorChannels);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kIsFirst) {
        asm volatile("vpermw %2, %1, %0" : "=v"(sums[i][v].raw) : "v"(indices[v].raw), "v"(table.raw));
      } else {
        hn::Vec<Shorts> entry;
        asm volatile("vpermw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+v"(sums[i][v].raw), "=&v"(entry.raw)
                     : "v"(indices[v].raw), "v"(table.raw));
      }
    }
    asm volatile("" ::: "memory");
  }
}

template <bool kStarts, int kRows>
HWY_INLINE void look_up_pass(const int16_t* tables, const std::byte* stored, Sums<kRows>& sums) {
  constexpr int64_t kTableStride = kLookupRows * kVectorChannels;
  hn::Vec<Shorts> indices[kVectors];
  const auto load = [&](const std::byte* from) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      indices[v] = hn::BitCast(Shorts(), hn::LoadU(Bytes(), reinterpret_cast<const uint8_t*>(from + v * kVectorBytes)));
  };
  load(stored);
  look_up<kStarts>(tables, indices, sums);
#pragma GCC unroll 1
  for (int pair = 0; pair < kTables / 2; ++pair, stored += kPairBytes, tables += 2 * kTableStride) {
#pragma GCC unroll 4
    for (auto& index : indices) index = hn::ShiftRight<8>(index);
    look_up<false>(tables + kTableStride, indices, sums);
    load(stored + kPairBytes);
    look_up<false>(tables + 2 * kTableStride, indices, sums);
  }
}

/// kLookupChannels columns of some rows of the result.
struct Strip {
  const std::byte* indices;
  const float* scales;
  const float* start;
  int64_t start_stride;
  float* out;
  int64_t out_stride;
};

/// One block.
template <int kRows, bool kIsCoarse>
HWY_NOINLINE void multiply_strip(const Tables& tables, const Strip& given) {
  const Shorts d;
  const Floats df;
  Sums<kRows> sums;
  HWY_ALIGN int16_t partial[kRows * kVectors][kVectorChannels];
  if constexpr (kIsCoarse) look_up_pass<true>(tables.entries[0][0][0], given.indices, sums);
#pragma GCC unroll 1
  for (int64_t pass = kIsCoarse ? 1 : 0; pass < kBlockPasses; ++pass) {
    look_up_pass<!kIsCoarse>(tables.entries[pass][0][0], given.indices + pass * kPassBytes, sums);
    const auto for_each_sum = [&](const auto& change) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors * !kIsCoarse; ++i) change(i, sums[i / kVectors][i % kVectors]);
    };
    for_each_sum([&](int i, auto& sum)
                     HWY_ATTR { sum = hn::MulFixedPoint15(sum, broadcast(tables.shares[pass][i / kVectors])); });
    if (pass > 0) for_each_sum([&](int i, auto& sum) HWY_ATTR { sum = hn::Add(sum, hn::Load(d, partial[i])); });
    if (pass + 1 == kBlockPasses) break;
    for_each_sum([&](int i, auto& sum) HWY_ATTR { hn::Store(sum, d, partial[i]); });
    asm volatile("" : : "r"(partial) : "memory");
  }
  const Strip strip = given;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    const auto x_scale = hn::Set(df, tables.x_scales[i]);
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

template <bool kIsCoarse>
constexpr decltype(&multiply_strip<2, false>) kStrips[] = {&multiply_strip<2, kIsCoarse>, &multiply_strip<4, kIsCoarse>,
                                                           &multiply_strip<6, kIsCoarse>};

void multiply_rows(const LutRows& job) {
  const Lookups& weights = job.weights;
  const int64_t even_rows = (job.rows + 1) / 2 * 2;
  const auto multiply = (job.is_coarse ? kStrips<true> : kStrips<false>)[even_rows / 2 - 1];
  QuantizedRun quantized[kLookupRows][kMostLookupBlocks];
  for (int64_t row = 0; row < job.rows; ++row) quantize_activations(job, row, quantized[row]);
  Tables tables;
  const std::byte* indices = weights.indices;
  for (int64_t block = 0; block < weights.blocks; ++block) {
    for (int64_t row = 0; row < even_rows; ++row)
      build_tables(quantized[std::min(row, job.rows - 1)][block], row, tables);
    for (int64_t channel = 0; channel < weights.channels; channel += kLookupChannels, indices += kLookupBytes) {
      Strip strip{.indices = indices,
                  .scales = weights.scales + block * weights.channels + channel,
                  .start = job.out + channel,
                  .start_stride = job.out_stride,
                  .out = job.out + channel,
                  .out_stride = job.out_stride};
      if (block == 0 && !job.accumulates) {
        static constexpr float kZeros[kLookupChannels] = {};
        strip.start = job.bias != nullptr ? job.bias + channel : kZeros;
        strip.start_stride = 0;
      }
      multiply(tables, strip);
    }
  }
}

}  // namespace

RegisterLutKernels lookup_kernels() { return {&find_indices, &multiply_rows}; }
#else
RegisterLutKernels lookup_kernels() { return {}; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(lookup_kernels);

RegisterLutKernels register_lut_kernels() { return HWY_DYNAMIC_DISPATCH(lookup_kernels)(); }

class RegisterLutGemm {
 public:
  RegisterLutGemm(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                  std::span<const float> rms, NoiseGuard* guard)
      : problem_(problem),
        weights_(weights),
        rms_(rms),
        guard_(guard),
        threads_(context.threads),
        is_coarse_(context.arithmetic == Arithmetic::kAsInt8),
        noise_(problem.m) {}

  bool run() {
    constexpr int64_t kMostChannels = 1024;
    // Finding the indices costs as much as three rows, so a thread with few rows takes fewer channels.
    constexpr int64_t kLeastRows = 24;
    const int64_t wanted = std::max(ceil_div(problem_.n, kMostChannels),
                                    std::min<int64_t>(threads_, ceil_div(threads_ * kLeastRows, problem_.m)));
    const int64_t width = round_up(ceil_div(problem_.n, wanted), kLookupChannels);
    const int64_t parts = ceil_div(problem_.n, width);
    const int64_t groups = ceil_div(problem_.m, kLookupRows);
    static std::atomic<std::uint64_t> next_id = 1;
    for (int64_t block = 0; block < weights_.blocks; block += kMostLookupBlocks) {
      const Range blocks{block, std::min(kMostLookupBlocks, weights_.blocks - block)};
      const std::uint64_t first_id = next_id.fetch_add(parts, std::memory_order_relaxed);
      parallel_for(threads_, parts * groups, [&](int64_t task) {
        const int64_t row = task % groups * kLookupRows;
        const int64_t channel = task / groups * width;
        const Range channels{channel, std::min(width, problem_.n - channel)};
        multiply_rows({row, std::min(kLookupRows, problem_.m - row)}, channels, blocks,
                      lookups_of(first_id + task / groups, channels, blocks));
      });
    }
    if (guard_ != nullptr) report_noise(noise_, weights_, *guard_);
    return are_accurate(noise_, rms_);
  }

 private:
  /// The indices of some weights. A thread's successive tasks mostly have the same weights, and so the same `id`, and
  /// it then keeps the indices that it has.
  const Lookups& lookups_of(std::uint64_t id, Range channels, Range blocks) const {
    thread_local Buffer buffer;
    thread_local Lookups lookups;
    thread_local std::uint64_t found_id = 0;
    if (id == found_id) return lookups;
    found_id = 0;
    const int64_t filled = round_up(channels.count, kLookupChannels);
    const int64_t index_bytes = blocks.count * filled / kLookupChannels * kLookupBytes;
    std::byte* memory = buffer.reserve(index_bytes + blocks.count * filled * sizeof(float));
    lookups = {filled, blocks.count, memory, reinterpret_cast<float*>(memory + index_bytes)};
    const int64_t first = channels.first * problem_.k + blocks.first * TernaryWeights::kBlock;
    kernels_.find_indices(weights_.signs, weights_.indices + first / 4, problem_.k / 4, channels.count, lookups);
    if (filled > channels.count) std::fill_n(lookups.scales, blocks.count * filled, 0.0F);
    read_scales(weights_, channels, blocks, lookups.scales, filled);
    found_id = id;
    return lookups;
  }

  void multiply_rows(Range rows, Range channels, Range blocks, const Lookups& lookups) {
    const Range k_range{blocks.first * TernaryWeights::kBlock, blocks.count * TernaryWeights::kBlock};
    float* out = problem_.out + rows.first * problem_.out_stride + channels.first;
    TableNoise unused[kLookupRows];
    LutRows job{.rows = rows.count,
                .weight_rms = rms_.data() + k_range.first,
                .weights = lookups,
                .out = out,
                .out_stride = problem_.out_stride,
                .accumulates = blocks.first > 0,
                .bias = problem_.column_bias != nullptr ? problem_.column_bias + channels.first : nullptr,
                .is_coarse = is_coarse_,
                .noise = channels.first == 0 ? &noise_[rows.first] : unused};
    if (const float* floats = floats_of(problem_.a); floats != nullptr && is_row_major(problem_.a)) {
      job.row_stride = problem_.a.row_stride;
      job.activations = floats + rows.first * job.row_stride + k_range.first;
    } else {
      thread_local Buffer scratch;
      auto* copy = scratch.reserve_for<float>(rows.count * k_range.count);
      read_rows(problem_.a, rows, k_range, copy, k_range.count);
      job.row_stride = k_range.count;
      job.activations = copy;
    }
    if (rows.count % 2 == 0 && channels.count == lookups.channels) {
      kernels_.multiply(job);
    } else {
      multiply_in_scratch(job, channels.count);
    }
    if (blocks.end() < weights_.blocks) return;
    if (guard_ != nullptr && guard_->wants_tallies())
      NoiseGuard::Tally(*guard_, rows, channels).add_results(rows, channels, out, problem_.out_stride, false);
    if (problem_.epilogue != nullptr) (*problem_.epilogue)({rows.first, rows.count, channels.first, channels.count});
  }

  /// For an odd number of rows, or a last strip that is not whole.
  void multiply_in_scratch(const LutRows& given, int64_t columns) const {
    thread_local Buffer scratch;
    LutRows job = given;
    job.out_stride = job.weights.channels;
    job.out = scratch.reserve_for<float>(kLookupRows * job.out_stride);
    job.accumulates = true;
    std::fill_n(job.out, kLookupRows * job.out_stride, 0.0F);
    for (int64_t i = 0; i < job.rows; ++i) {
      const float* start = given.accumulates ? given.out + i * given.out_stride : given.bias;
      if (start != nullptr) std::copy_n(start, columns, job.out + i * job.out_stride);
    }
    kernels_.multiply(job);
    for (int64_t i = 0; i < job.rows; ++i)
      std::copy_n(job.out + i * job.out_stride, columns, given.out + i * given.out_stride);
  }

  const Matmul& problem_;
  const TernaryWeights& weights_;
  std::span<const float> rms_;
  NoiseGuard* guard_;
  RegisterLutKernels kernels_ = register_lut_kernels();
  int threads_;
  bool is_coarse_;
  std::vector<TableNoise> noise_;
};

}  // namespace

bool has_register_luts() { return register_lut_kernels().multiply != nullptr; }

bool gemm_register_luts(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                        std::span<const float> rms, NoiseGuard* guard) {
  return RegisterLutGemm(context, problem, weights, rms, guard).run();
}

}  // namespace milrun::kernels
#endif
