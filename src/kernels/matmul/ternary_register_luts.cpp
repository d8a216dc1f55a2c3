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

/// Six rows by two vectors of channels take 24 of the 32 registers, for the sums of a pass and those of its block. With
/// four vectors the latter have to be kept in memory, and the lookups take 15% longer.
constexpr int64_t kLookupRows = 6;
constexpr int64_t kLookupChannels = 64;
/// The indices for one block of kLookupChannels channels: 4 passes of 6 pairs of bytes for each.
constexpr int64_t kLookupBytes = 48 * kLookupChannels;
/// The indices of this many channels and blocks take 400 kB, and stay in L2.
constexpr int64_t kMostLookupChannels = 1024;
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

/// Some blocks of one row. Each int32 holds the same int16 twice, since only a whole lane is broadcast for free.
struct QuantizedRow {
  HWY_ALIGN int32_t activations[kMostLookupBlocks * kBlock];
  HWY_ALIGN int32_t shares[kMostLookupBlocks * kBlockPasses];  ///< A pass's scale over its block's, in 32768ths.
  HWY_ALIGN float x_scales[kMostLookupBlocks * kBlockPasses];  ///< The block's scale, for each of its passes.
};

template <class D>
HWY_INLINE auto twice(D /*d*/, hn::Vec<D> values) {
  const auto whole = hn::NearestInt(values);
  const hn::RebindToSigned<D> ints;
  return hn::Or(hn::ShiftLeft<16>(whole), hn::And(whole, hn::Set(ints, 0xFFFF)));
}

/// Writes the sum of the magnitudes in each pass, less the columns that no weight uses, and returns TableNoise::signal.
float measure_passes(const float* activations, const float* weight_rms, int64_t blocks, float* magnitudes) {
  const Floats d;
  const hn::Full128<float> passes;
  hn::Vec<Floats> signal[2] = {hn::Zero(d), hn::Zero(d)};
  for (int64_t block = 0; block < blocks; ++block, activations += kBlock, weight_rms += kBlock) {
    hn::Vec<Floats> sums[kBlockPasses];
#pragma GCC unroll 8
    for (int i = 0; i < kBlock / kLanes; ++i) {
      const auto size = hn::LoadU(d, weight_rms + i * kLanes);
      const auto value = hn::LoadU(d, activations + i * kLanes);
      const auto weighted = hn::Mul(value, size);
      signal[i % 2] = hn::MulAdd(weighted, weighted, signal[i % 2]);
      const auto kept = hn::IfThenZeroElse(hn::Eq(size, hn::Zero(d)), hn::Abs(value));
      sums[i / 2] = i % 2 == 0 ? kept : hn::Add(sums[i / 2], kept);
    }
    transpose_blocks(d, sums);
    const auto quarters = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
    const auto pairs = hn::Add(hn::LowerHalf(quarters), hn::UpperHalf(hn::Half<Floats>(), quarters));
    hn::Store(hn::Add(hn::LowerHalf(pairs), hn::UpperHalf(passes, pairs)), passes, magnitudes + block * kBlockPasses);
  }
  return hn::GetLane(hn::SumOfLanes(d, hn::Add(signal[0], signal[1])));
}

/// Turns the magnitudes of a row's passes into the factors that quantize them, and returns TableNoise::noise. A vector
/// holds four blocks, so they wait for the divisions together.
float choose_scales(int64_t blocks, bool is_coarse, float* factors, QuantizedRow& quantized) {
  const Floats d;
  auto noise = hn::Zero(d);
  for (int64_t pass = 0; pass < blocks * kBlockPasses; pass += kLanes) {
    const auto magnitudes = hn::Load(d, factors + pass);
    const auto halves = hn::Add(magnitudes, hn::Shuffle2301(magnitudes));
    const auto total = hn::Add(hn::Add(halves, hn::Shuffle1032(halves)), hn::Set(d, kLeastMagnitude));
    const auto exact = hn::Div(hn::Mul(is_coarse ? total : magnitudes, hn::Set(d, 32768.0F)), total);
    const auto shares = hn::Min(hn::Add(hn::Floor(exact), hn::Set(d, 1.0F)), hn::Set(d, 32767.0F));
    hn::Store(hn::Div(hn::Set(d, kLargestSum * 32768), hn::Mul(total, shares)), d, factors + pass);
    hn::Store(twice(d, shares), Ints(), quantized.shares + pass);
    hn::Store(hn::Mul(total, hn::Set(d, 0x1p-16F / kLargestSum)), d, quantized.x_scales + pass);
    noise = hn::MulAdd(total, total, noise);
  }
  return hn::GetLane(hn::SumOfLanes(d, noise)) / kBlockPasses;
}

/// Each stage takes all the rows, so that they hide each other's latency.
void quantize_activations(const LutRows& job, QuantizedRow* quantized) {
  const Floats d;
  const int64_t blocks = job.weights.blocks;
  const float* weight_rms = job.weight_rms;
  HWY_ALIGN float factors[kLookupRows][kMostLookupBlocks * kBlockPasses] = {};
  for (int64_t row = 0; row < job.rows; ++row)
    job.noise[row].signal += measure_passes(job.activations + row * job.row_stride, weight_rms, blocks, factors[row]);
  for (int64_t row = 0; row < job.rows; ++row)
    job.noise[row].noise += choose_scales(blocks, job.is_coarse, factors[row], quantized[row]);
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* activations = job.activations + row * job.row_stride;
#pragma GCC unroll 4
    for (int64_t k = 0; k < blocks * kBlock; k += kLanes) {
      const auto value = hn::Mul(hn::LoadU(d, activations + k), hn::Set(d, factors[row][k / kPassColumns]));
      const auto kept = hn::IfThenZeroElse(hn::Eq(hn::LoadU(d, weight_rms + k), hn::Zero(d)), value);
      hn::Store(twice(d, kept), Ints(), quantized[row].activations + k);
    }
  }
}

/// For one block.
struct Tables {
  HWY_ALIGN int16_t entries[kBlockPasses][kTables][kLookupRows][kVectorChannels];
  int32_t shares[kBlockPasses][kLookupRows];
  float x_scales[kLookupRows];
};

HWY_INLINE hn::Vec<Shorts> broadcast(int32_t both) { return hn::BitCast(Shorts(), hn::Set(Ints(), both)); }

void build_tables(const QuantizedRow& quantized, int64_t block, int64_t row, Tables& tables) {
  alignas(64) static constexpr auto kSigns = [] {
    std::array<std::array<int16_t, kVectorChannels>, 3> signs{};
    for (int place = 0, unit = 1; place < 3; ++place, unit *= 3) {
      for (int i = 0; i < kVectorChannels; ++i) signs[place][i] = static_cast<int16_t>(i / unit % 3 - 1);
    }
    return signs;
  }();
  const Shorts d;
  tables.x_scales[row] = quantized.x_scales[block * kBlockPasses];
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    tables.shares[pass][row] = quantized.shares[block * kBlockPasses + pass];
    const int32_t* activations = quantized.activations + block * kBlock + pass * kPassColumns;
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
#pragma GCC unroll 11
  for (int table = 0; table < kTables; ++table) {
    // Loading from one byte further on brings the high bytes down, and takes no shift.
    const auto* from = reinterpret_cast<const uint8_t*>(stored) + table / 2 * kPairBytes + table % 2;
    hn::Vec<Shorts> indices[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) indices[v] = hn::BitCast(Shorts(), hn::LoadU(Bytes(), from + v * kVectorBytes));
    if (kStarts && table == 0) {
      look_up<true>(tables, indices, sums);
    } else {
      look_up<false>(tables + table * kTableStride, indices, sums);
    }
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
HWY_INLINE void multiply_strip(const Tables& tables, const Strip& strip) {
  const Floats df;
  Sums<kRows> sums;
#pragma GCC unroll 4
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    const int16_t* entries = tables.entries[pass][0][0];
    const std::byte* indices = strip.indices + pass * kPassBytes;
    if constexpr (kIsCoarse) {
      pass == 0 ? look_up_pass<true>(entries, indices, sums) : look_up_pass<false>(entries, indices, sums);
    } else {
      Sums<kRows> of_pass;
      look_up_pass<true>(entries, indices, of_pass);
#pragma GCC unroll 12
      for (int i = 0; i < kRows * kVectors; ++i) {
        auto& sum = sums[i / kVectors][i % kVectors];
        const auto part =
            hn::MulFixedPoint15(of_pass[i / kVectors][i % kVectors], broadcast(tables.shares[pass][i / kVectors]));
        sum = pass == 0 ? part : hn::Add(sum, part);
        asm volatile("" : "+v"(sum.raw));
      }
    }
  }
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

/// One block of all the channels.
template <int kRows, bool kIsCoarse>
HWY_NOINLINE void multiply_block(const LutRows& job, int64_t block, const Tables& tables) {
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
    multiply_strip<kRows, kIsCoarse>(tables, strip);
    strip.indices += kLookupBytes;
    strip.scales += kLookupChannels;
    strip.start += kLookupChannels;
    strip.out += kLookupChannels;
  }
}

template <bool kIsCoarse>
constexpr decltype(&multiply_block<2, false>) kByRows[] = {&multiply_block<2, kIsCoarse>, &multiply_block<4, kIsCoarse>,
                                                           &multiply_block<6, kIsCoarse>};

void multiply_rows(const LutRows& job) {
  const Lookups& weights = job.weights;
  const int64_t even_rows = (job.rows + 1) / 2 * 2;
  const auto multiply = (job.is_coarse ? kByRows<true> : kByRows<false>)[even_rows / 2 - 1];
  QuantizedRow quantized[kLookupRows];
  quantize_activations(job, quantized);
  Tables tables;
  for (int64_t block = 0; block < weights.blocks; ++block) {
    for (int64_t row = 0; row < even_rows; ++row)
      build_tables(quantized[std::min(row, job.rows - 1)], block, row, tables);
    multiply(job, block, tables);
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
    // Finding the indices costs as much as three rows, so a thread with few rows takes fewer channels.
    constexpr int64_t kLeastRows = 24;
    const int64_t wanted = std::max(ceil_div(problem_.n, kMostLookupChannels),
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
