// The LUT GEMM of ternary.h with its LUTs in L1, for CPUs without AVX-512.
//
// Each lane is a row of activations. For four columns, a LUT holds all 81 signed sums as vectors, so four weights cost
// one load and one add. The eight LUTs of a pass take 20 kB with AVX2. First the threads turn the weights into byte
// offsets into the LUTs, and then each takes a vector of rows.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/ternary.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/ternary_memory_luts.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/quantize-inl.h"

// Highway includes this file once for each instruction set, and these are defined only the first time.
#ifndef MILRUN_KERNELS_MATMUL_TERNARY_MEMORY_LUTS_CPP_TYPES
#define MILRUN_KERNELS_MATMUL_TERNARY_MEMORY_LUTS_CPP_TYPES
namespace milrun::kernels {
namespace {

constexpr int64_t kPassTables = kPassColumns / 4;
constexpr int64_t kMaxTableRows = 16;

/// Some channels as byte offsets into LUTs: for each pass and channel, one for each of the pass's LUTs.
struct TableOffsets {
  std::uint16_t* offsets = nullptr;
  int64_t pass_stride = 0;
  float* scales = nullptr;  ///< Per block and channel.
  int64_t block_stride = 0;
};

/// One block of one vector of rows times some channels.
struct LutBlock {
  const float* activations = nullptr;  ///< [column, row]
  const float* weight_rms = nullptr;   ///< Per column, as Equalization::for_activations.
  TableOffsets weights;
  int64_t channels = 0;
  std::int16_t* partial_sums = nullptr;  ///< Scratch, [channel, row].
  float* sums = nullptr;                 ///< [channel, row], added to.
  /// For each row, added to: the members of TableNoise.
  float* signal = nullptr;
  float* noise = nullptr;
};

struct MemoryLutKernels {
  int64_t rows = 0;  ///< In a vector; 0 without vector instructions.
  /// Fills `out.offsets` for `channels` channels of `blocks` blocks.
  void (*find_offsets)(const std::array<int, 4>& signs, const std::uint8_t* indices, int64_t channels, int64_t blocks,
                       const TableOffsets& out) = nullptr;
  void (*multiply)(const LutBlock&) = nullptr;
};

}  // namespace
}  // namespace milrun::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace {

// With wider vectors the tables would not fit in L1.
using Shorts = hn::CappedTag<int16_t, kMaxTableRows>;
using Floats = hn::Repartition<float, Shorts>;
using Ints = hn::Repartition<int32_t, Shorts>;
constexpr int64_t kRows = hn::MaxLanes(Shorts());
constexpr int64_t kHalf = kRows / 2;
constexpr int64_t kEntryBytes = kRows * sizeof(int16_t);

constexpr int64_t kEntries = 81;

void find_offsets(const std::array<int, 4>& signs, const uint8_t* indices, int64_t channels, int64_t blocks,
                  const TableOffsets& out) {
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint16_t> shorts;
  HWY_ALIGN uint8_t low_digits[16];
  HWY_ALIGN uint8_t high_digits[16];
  for (int nibble = 0; nibble < 16; ++nibble) {
    low_digits[nibble] = signs[nibble % 4] + 1 + 3 * (signs[nibble / 4] + 1);
    high_digits[nibble] = 9 * low_digits[nibble];
  }
  const auto low_table = hn::Load(bytes, low_digits);
  const auto high_table = hn::Load(bytes, high_digits);
  const int64_t channel_bytes = blocks * TernaryWeights::kBlock / 4;
  const int64_t stride = out.pass_stride;
  // Four channels at a time fill whole cache lines of each pass.
  constexpr int64_t kGroup = 4;
  for (int64_t first = 0; first < channels; first += kGroup) {
    const int64_t count = std::min(kGroup, channels - first);
    uint16_t* to = out.offsets + first * kPassTables;
    const uint8_t* from = indices + first * channel_bytes;
    for (int64_t byte = 0; byte < channel_bytes; byte += 2 * kPassTables, to += 2 * stride) {
      for (int64_t channel = 0; channel < count; ++channel) {
        const auto packed = hn::LoadU(bytes, from + channel * channel_bytes + byte);
        const auto entry = hn::Add(hn::TableLookupBytes(low_table, hn::And(packed, hn::Set(bytes, 15))),
                                   hn::TableLookupBytes(high_table, hn::ShiftRight<4>(packed)));
        constexpr int kShift = kEntryBytes == 32 ? 5 : 4;
        hn::StoreU(hn::ShiftLeft<kShift>(hn::ZipLower(shorts, entry, hn::Zero(bytes))), shorts,
                   to + channel * kPassTables);
        hn::StoreU(hn::ShiftLeft<kShift>(hn::ZipUpper(shorts, entry, hn::Zero(bytes))), shorts,
                   to + stride + channel * kPassTables);
      }
    }
  }
}

/// The nine signed sums of two vectors, by the digits of find_offsets.
HWY_INLINE void signed_sums(hn::Vec<Shorts> a, hn::Vec<Shorts> b, hn::Vec<Shorts>* sums) {
  sums[8] = hn::Add(b, a);
  sums[7] = b;
  sums[6] = hn::Sub(b, a);
  sums[5] = a;
  sums[4] = hn::Zero(Shorts());
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) sums[i] = hn::Neg(sums[8 - i]);
}

HWY_NOINLINE void build_tables(const float* activations, const float* inverses, int16_t* tables) {
  const Shorts d;
  const Floats df;
  const auto quantized = [&](int64_t k) HWY_ATTR {
    const auto low = hn::Mul(hn::Load(df, activations + k * kRows), hn::Load(df, inverses));
    const auto high = hn::Mul(hn::Load(df, activations + k * kRows + kHalf), hn::Load(df, inverses + kHalf));
    return hn::BitCast(d, quantize_pairs(df, low, high, hn::Set(df, 1.0F)));
  };
  for (int64_t k = 0; k < kPassColumns; k += 4) {
    hn::Vec<Shorts> low[9];
    hn::Vec<Shorts> high[9];
    signed_sums(quantized(k), quantized(k + 1), low);
    signed_sums(quantized(k + 2), quantized(k + 3), high);
#pragma GCC unroll 1
    for (const auto& upper : high) {
#pragma GCC unroll 9
      for (int i = 0; i < 9; ++i, tables += kRows) hn::Store(hn::Add(upper, low[i]), d, tables);
    }
  }
}

HWY_INLINE hn::Vec<Shorts> look_up_channel(const int16_t* tables, const uint16_t* offsets) {
  const Shorts d;
  const auto entry = [&](int64_t table, uint32_t offset) HWY_ATTR {
    return hn::Load(d, reinterpret_cast<const int16_t*>(
                           reinterpret_cast<const std::byte*>(tables + table * kEntries * kRows) + offset));
  };
  // Loads are what limits this loop, so offsets are read two at a time.
  const auto pair = [&](int64_t table) HWY_ATTR {
    uint32_t both = 0;
    std::memcpy(&both, offsets + table, sizeof both);
    return hn::Add(entry(table, both & 0xFFFFU), entry(table + 1, both >> 16U));
  };
  return hn::Add(hn::Add(pair(0), pair(2)), hn::Add(pair(4), pair(6)));
}

template <bool kIsFirst, bool kIsLast>
HWY_NOINLINE void run_pass(const LutBlock& job, const uint16_t* offsets, const int16_t* tables, hn::Vec<Shorts> share,
                           const float* x_scales) {
  const Shorts d;
  const Floats df;
  const auto low_x_scale = hn::Load(df, x_scales);
  const auto high_x_scale = hn::Load(df, x_scales + kHalf);
  int16_t* partial = job.partial_sums;
  float* sums = job.sums;
  const float* scales = job.weights.scales;
#pragma GCC unroll 2
  for (const uint16_t* end = offsets + job.channels * kPassTables; offsets != end;
       offsets += kPassTables, partial += kRows, sums += kRows, ++scales) {
    auto total = hn::MulFixedPoint15(look_up_channel(tables, offsets), share);
    if constexpr (!kIsFirst) total = hn::Add(total, hn::Load(d, partial));
    if constexpr (kIsLast) {
      // Each int16 ends up in the top of its 32-bit lane, and `x_scales` is 2^16 times smaller to make up for that.
      const auto pairs = hn::BitCast(Ints(), total);
      const auto low = hn::Mul(hn::ConvertTo(df, hn::ShiftLeft<16>(pairs)), low_x_scale);
      const auto high = hn::Mul(hn::ConvertTo(df, hn::And(pairs, hn::Set(Ints(), -0x10000))), high_x_scale);
      const auto scale = hn::Set(df, *scales);
      hn::Store(hn::MulAdd(low, scale, hn::Load(df, sums)), df, sums);
      hn::Store(hn::MulAdd(high, scale, hn::Load(df, sums + kHalf)), df, sums + kHalf);
    } else {
      hn::Store(total, d, partial);
    }
  }
}

/// How one block's activations are quantized.
struct Quantization {
  HWY_ALIGN float activations[TernaryWeights::kBlock * kRows];  ///< Zero in columns whose weights are all zero.
  HWY_ALIGN float inverses[kBlockPasses][kRows];                ///< Of each pass's scale.
  HWY_ALIGN float shares[kBlockPasses][kRows];                  ///< A pass's scale over the block's, in 32768ths.
  HWY_ALIGN float x_scales[kRows];
};

void choose_scales(const LutBlock& job, int64_t half, Quantization& quantization) {
  const Floats d;
  hn::Vec<Floats> magnitudes[kBlockPasses];
  auto total = hn::Set(d, kLeastMagnitude);
  auto signal = hn::Zero(d);
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    hn::Vec<Floats> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int64_t k = pass * kPassColumns; k < (pass + 1) * kPassColumns; k += 2) {
#pragma GCC unroll 2
      for (int i = 0; i < 2; ++i) {
        const auto size = hn::Set(d, job.weight_rms[k + i]);
        const auto value = hn::Load(d, job.activations + (k + i) * kRows + half);
        const auto kept = hn::IfThenZeroElse(hn::Eq(size, hn::Zero(d)), value);
        const auto weighted = hn::Mul(value, size);
        hn::Store(kept, d, quantization.activations + (k + i) * kRows + half);
        sums[i] = hn::Add(sums[i], hn::Abs(kept));
        sums[2 + i] = hn::MulAdd(weighted, weighted, sums[2 + i]);
      }
    }
    magnitudes[pass] = hn::Add(sums[0], sums[1]);
    total = hn::Add(total, magnitudes[pass]);
    signal = hn::Add(signal, hn::Add(sums[2], sums[3]));
  }
  hn::StoreU(hn::Add(signal, hn::LoadU(d, job.signal + half)), d, job.signal + half);
  hn::StoreU(hn::MulAdd(total, total, hn::LoadU(d, job.noise + half)), d, job.noise + half);
  const auto inverse = hn::Div(hn::Set(d, kLargestSum), total);
  hn::Store(hn::Mul(total, hn::Set(d, 0x1p-16F / kLargestSum)), d, quantization.x_scales + half);
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    const auto exact = hn::Div(hn::Mul(magnitudes[pass], hn::Set(d, 32768.0F)), total);
    const auto share = hn::Min(hn::Add(hn::Floor(exact), hn::Set(d, 1.0F)), hn::Set(d, 32767.0F));
    hn::Store(share, d, quantization.shares[pass] + half);
    hn::Store(hn::Div(hn::Mul(inverse, hn::Set(d, 32768.0F)), share), d, quantization.inverses[pass] + half);
  }
}

void multiply_block(const LutBlock& job) {
  const Floats df;
  Quantization quantization;
  choose_scales(job, 0, quantization);
  choose_scales(job, kHalf, quantization);
  alignas(64) int16_t tables[kPassTables * kEntries * kRows];
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    build_tables(quantization.activations + pass * kPassColumns * kRows, quantization.inverses[pass], tables);
    const float* shares = quantization.shares[pass];
    const auto share = hn::BitCast(
        Shorts(), quantize_pairs(df, hn::Load(df, shares), hn::Load(df, shares + kHalf), hn::Set(df, 1.0F)));
    const auto run = pass == 0                 ? run_pass<true, false>
                     : pass + 1 < kBlockPasses ? run_pass<false, false>
                                               : run_pass<false, true>;
    run(job, job.weights.offsets + pass * job.weights.pass_stride, tables, share, quantization.x_scales);
  }
}

}  // namespace

MemoryLutKernels table_kernels() { return {kRows, &find_offsets, &multiply_block}; }
#else
MemoryLutKernels table_kernels() { return {}; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(table_kernels);

MemoryLutKernels memory_lut_kernels() { return HWY_DYNAMIC_DISPATCH(table_kernels)(); }

constexpr int64_t kBlock = TernaryWeights::kBlock;
/// More channels would use each LUT more often, but their sums, 96 bytes each, would leave L2.
constexpr int64_t kMostChannels = 2048;

class MemoryLutGemm {
 public:
  MemoryLutGemm(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                std::span<const float> rms, NoiseGuard* guard)
      : problem_(problem),
        weights_(weights),
        rms_(rms),
        guard_(guard),
        threads_(context.threads),
        blocks_(weights.blocks) {}

  bool run() {
    const int64_t width = round_up(ceil_div(problem_.n, ceil_div(problem_.n, kMostChannels)), 16);
    for (int64_t first = 0; first < problem_.n && is_accurate_; first += width) {
      const Range channels{first, std::min(width, problem_.n - first)};
      const TableOffsets offsets = find_offsets(channels);
      const int64_t groups = ceil_div(problem_.m, kernels_.rows);
      const int64_t parts = ceil_div(threads_, groups);
      const int64_t part = round_up(ceil_div(channels.count, parts), 16);
      parallel_for(threads_, groups * ceil_div(channels.count, part), [&](int64_t task) {
        const int64_t row = task % groups * kernels_.rows;
        const int64_t skipped = task / groups * part;
        multiply_rows({row, std::min(kernels_.rows, problem_.m - row)},
                      {first + skipped, std::min(part, channels.count - skipped)}, from_channel(offsets, skipped));
      });
    }
    return is_accurate_;
  }

 private:
  static TableOffsets from_channel(TableOffsets offsets, int64_t channel) {
    offsets.offsets += channel * kPassTables;
    offsets.scales += channel;
    return offsets;
  }

  TableOffsets find_offsets(Range channels) const {
    // One cache line more than a power of two keeps the passes in different cache sets.
    const int64_t filled = round_up(channels.count, 16);
    TableOffsets offsets{nullptr, (filled + 4) * kPassTables, nullptr, filled + 16};
    thread_local Buffer offset_buffer;
    thread_local Buffer scale_buffer;
    offsets.offsets = offset_buffer.reserve_for<std::uint16_t>(blocks_ * kBlockPasses * offsets.pass_stride);
    offsets.scales = scale_buffer.reserve_for<float>(blocks_ * offsets.block_stride);
    constexpr int64_t kPiece = 64;
    parallel_for(threads_, ceil_div(channels.count, kPiece), [&](int64_t piece) {
      const Range part{channels.first + piece * kPiece, std::min(kPiece, channels.count - piece * kPiece)};
      const TableOffsets out = from_channel(offsets, piece * kPiece);
      kernels_.find_offsets(weights_.signs, weights_.indices + part.first * problem_.k / 4, part.count, blocks_, out);
      read_scales(weights_, part, {0, blocks_}, out.scales, out.block_stride);
    });
    return offsets;
  }

  void multiply_rows(Range rows, Range channels, const TableOffsets& offsets) {
    const int64_t width = kernels_.rows;
    thread_local Buffer sum_buffer;
    thread_local Buffer partial_buffer;
    alignas(64) float activations[kBlock * kMaxTableRows] = {};
    float signal[kMaxTableRows] = {};
    float noise[kMaxTableRows] = {};
    LutBlock job{.activations = activations,
                 .weights = offsets,
                 .channels = channels.count,
                 .partial_sums = partial_buffer.reserve_for<std::int16_t>(channels.count * width),
                 .sums = sum_buffer.reserve_for<float>(channels.count * width),
                 .signal = signal,
                 .noise = noise};
    std::fill_n(job.sums, channels.count * width, 0.0F);
    for (int64_t block = 0; block < blocks_; ++block) {
      read_columns(problem_.a, rows, {block * kBlock, kBlock}, activations, width);
      job.weight_rms = rms_.data() + block * kBlock;
      kernels_.multiply(job);
      job.weights.offsets += kBlockPasses * offsets.pass_stride;
      job.weights.scales += offsets.block_stride;
    }
    TableNoise noises[kMaxTableRows];
    for (int64_t i = 0; i < rows.count; ++i) noises[i] = {signal[i], noise[i]};
    if (!are_accurate(std::span(noises).first(rows.count), rms_)) is_accurate_ = false;
    float* out = problem_.out + rows.first * problem_.out_stride + channels.first;
    transpose(job.sums, width, channels.count, rows.count, out, problem_.out_stride);
    for (int64_t i = 0; i < rows.count && problem_.column_bias != nullptr; ++i) {
      float* row = out + i * problem_.out_stride;
      std::transform(row, row + channels.count, problem_.column_bias + channels.first, row, std::plus());
    }
    if (guard_ != nullptr && channels.first == 0) std::copy_n(noise, rows.count, guard_->position_noise() + rows.first);
    if (guard_ != nullptr && channels.first == 0)
      guard_->add_unplaced_noise(std::reduce(noise, noise + rows.count, 0.0));
    if (guard_ != nullptr && guard_->wants_tallies()) {
      NoiseGuard::Tally tally(*guard_, rows, channels);
      tally.add_noise(channels, &weights_.channel_scales[channels.first],
                      kTableNoise * std::reduce(noise, noise + rows.count, 0.0));
      tally.add_results(rows, channels, out, problem_.out_stride, false);
    }
    if (problem_.epilogue != nullptr) (*problem_.epilogue)({rows.first, rows.count, channels.first, channels.count});
  }

  const Matmul& problem_;
  const TernaryWeights& weights_;
  std::span<const float> rms_;
  NoiseGuard* guard_;  ///< May be null.
  MemoryLutKernels kernels_ = memory_lut_kernels();
  int threads_;
  int64_t blocks_;
  std::atomic<bool> is_accurate_ = true;
};

}  // namespace

bool has_memory_luts() { return memory_lut_kernels().rows > 0; }

bool gemm_memory_luts(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                      std::span<const float> rms, NoiseGuard* guard) {
  return MemoryLutGemm(context, problem, weights, rms, guard).run();
}

}  // namespace milrun::kernels
#endif
