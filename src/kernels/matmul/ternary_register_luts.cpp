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
#include "kernels/matmul/ternary_lookups.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/ternary_register_luts.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/ternary_lookups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
namespace luts {
namespace {

/// Some blocks of one row. Each int32 holds the same int16 twice, since only a whole lane is broadcast for free.
struct QuantizedRow {
  HWY_ALIGN int32_t activations[kMostLookupBlocks * kBlock];
  HWY_ALIGN int32_t shares[kMostLookupBlocks * kBlockPasses];  ///< A pass's scale over its block's, in 32768ths.
  HWY_ALIGN float x_scales[kMostLookupBlocks * kBlockPasses];  ///< The block's scale, for each of its passes.
};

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

void build_tables(const QuantizedRow& quantized, int64_t block, int64_t row, Tables& tables) {
  const Shorts d;
  tables.x_scales[row] = quantized.x_scales[block * kBlockPasses];
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    tables.shares[pass][row] = quantized.shares[block * kBlockPasses + pass];
    const int32_t* activations = quantized.activations + block * kBlock + pass * kPassColumns;
#pragma GCC unroll 11
    for (int table = 0; table < kTables; ++table)
      hn::Store(signed_sums(activations, kTableColumns[table]), d, tables.entries[pass][table][row]);
  }
}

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

/// One block.
template <int kRows, bool kIsCoarse>
HWY_INLINE void multiply_strip(const Tables& tables, const Strip& strip) {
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
  add_to_results<kRows>(sums, tables.x_scales, strip);
}

/// One block of all the channels.
template <int kRows, bool kIsCoarse>
HWY_NOINLINE void multiply_block(const LutRows& job, int64_t block, const Tables& tables) {
  for_each_strip(job, block, [&](const Strip& strip) HWY_ATTR __attribute__((always_inline)) {
    multiply_strip<kRows, kIsCoarse>(tables, strip);
  });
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
}  // namespace luts

RegisterLutKernels lookup_kernels() { return {&luts::find_indices<false>, &luts::multiply_rows}; }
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
        noise_(problem.m) {
    if (is_coarse_ && byte_lut_kernels().multiply != nullptr) kernels_ = byte_lut_kernels();
  }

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
