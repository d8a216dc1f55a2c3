// The LUT GEMM of ternary_register_luts.cpp with 8-bit LUTs, for Arithmetic::kAsInt8 on CPUs with AVX-512 VBMI.
//
// A register holds a pair of tables, so one vpermb looks up six weights for 32 channels. Two such lookups are added as
// bytes. Each byte is then the sum of a group of up to six columns, and every group has its own scale, which is a whole
// multiple of its block's. vpmaddubsw applies those multiples as it widens the sums to int16.
#include "kernels/matmul/ternary_lookups.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/ternary_byte_luts.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/ternary_lookups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
namespace luts {
namespace {

constexpr int kPassPairs = 6;
constexpr int kBlockPairs = kBlockPasses * kPassPairs;
/// Rounding the two entries of a group can add 1 to this.
constexpr float kLargestGroup = 126;
/// What the multiples of a block add up to before each is rounded up. With that, no sum overflows int16.
constexpr float kBlockMultiples = INT16_MAX / INT8_MAX - kBlockPairs;  // NOLINT(bugprone-integer-division)

/// One block of one row.
struct GroupedBlock {
  HWY_ALIGN int32_t activations[kBlock];  ///< In 256ths of their group's scale, as `twice` gives them.
  HWY_ALIGN int32_t multiples[kBlock];    ///< Of each column's group.
  float x_scale;
};

/// In each 16 columns, two groups take the first three of every other four. Two more take the columns that a pass has
/// left over. This gives each column the sum of the magnitudes in its group.
HWY_INLINE void sum_groups(hn::Vec<Floats>* pass) {
  const Floats d;
  const auto is_left_over = hn::Eq(hn::And(hn::Iota(Ints(), 0), hn::Set(Ints(), 3)), hn::Set(Ints(), 3));
  for (int i = 0; i < 2; ++i) pass[i] = hn::Add(pass[i], hn::ConcatLowerUpper(d, pass[i], pass[i]));
  const auto left_over = hn::Add(pass[0], pass[1]);
  for (int i = 0; i < 2; ++i) {
    const auto three = hn::IfThenZeroElse(hn::RebindMask(d, is_left_over), pass[i]);
    const auto halves = hn::Add(three, hn::Shuffle2301(three));
    pass[i] = hn::IfThenElse(hn::RebindMask(d, is_left_over), left_over, hn::Add(halves, hn::Shuffle1032(halves)));
  }
}

/// Each stage takes all the rows, so that they hide each other's latency.
void quantize_groups(const LutRows& job, int64_t block, hn::Vec<Floats>* signals, GroupedBlock* quantized) {
  const Floats d;
  const float* weight_rms = job.weight_rms + block * kBlock;
  const auto kept = [&](int64_t row, int64_t k) HWY_ATTR {
    return hn::IfThenZeroElse(hn::Eq(hn::LoadU(d, weight_rms + k), hn::Zero(d)),
                              hn::LoadU(d, job.activations + row * job.row_stride + block * kBlock + k));
  };
  float inverses[kLookupRows];
  for (int64_t row = 0; row < job.rows; ++row) {
    auto sum = hn::Zero(d);
    auto signal = signals[row];
#pragma GCC unroll 8
    for (int64_t k = 0; k < kBlock; k += kLanes) {
      const auto value = hn::LoadU(d, job.activations + row * job.row_stride + block * kBlock + k);
      const auto weighted = hn::Mul(value, hn::LoadU(d, weight_rms + k));
      signal = hn::MulAdd(weighted, weighted, signal);
      sum = hn::Add(sum, hn::Abs(kept(row, k)));
    }
    signals[row] = signal;
    const float total = hn::GetLane(hn::SumOfLanes(d, sum)) + kLeastMagnitude;
    job.noise[row].noise += total * total;
    quantized[row].x_scale = total * (0x1p-16F / (kLargestGroup * kBlockMultiples));
    inverses[row] = kBlockMultiples / total;
  }
  for (int64_t row = 0; row < job.rows; ++row) {
    const auto inverse = hn::Set(d, inverses[row]);
#pragma GCC unroll 4
    for (int64_t k = 0; k < kBlock; k += kPassColumns) {
      const hn::Vec<Floats> values[2] = {hn::Mul(kept(row, k), inverse), hn::Mul(kept(row, k + kLanes), inverse)};
      hn::Vec<Floats> groups[2] = {hn::Abs(values[0]), hn::Abs(values[1])};
      sum_groups(groups);
      for (int i = 0; i < 2; ++i) {
        const auto multiple = hn::Ceil(groups[i]);
        const auto factor =
            hn::ApproximateReciprocal(hn::MulAdd(multiple, hn::Set(d, 1 / (256 * kLargestGroup)), hn::Set(d, 1e-20F)));
        hn::Store(twice(d, hn::Mul(values[i], factor)), Ints(), quantized[row].activations + k + i * kLanes);
        hn::Store(hn::Vec<Ints>{_mm512_cvtps_epi32(multiple.raw)}, Ints(), quantized[row].multiples + k + i * kLanes);
      }
    }
  }
}

/// For one block.
struct ByteTables {
  HWY_ALIGN uint8_t entries[kBlockPairs][kLookupRows][kVectorBytes];
  uint32_t multiples[kBlockPairs / 2][kLookupRows];  ///< Those of two groups, twice over.
  float x_scales[kLookupRows];
};

void build_byte_tables(const GroupedBlock& quantized, int64_t row, ByteTables& tables) {
  static constexpr int kLastColumns[2][3] = {{27, -1, -1}, {31, -1, -1}};
  const Bytes d;
  tables.x_scales[row] = quantized.x_scale;
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    const int32_t* activations = quantized.activations + pass * kPassColumns;
    const int32_t* multiples = quantized.multiples + pass * kPassColumns;
#pragma GCC unroll 6
    for (int pair = 0; pair < kPassPairs; ++pair) {
      const auto* columns = pair + 1 < kPassPairs ? kTableColumns + 2 * pair : kLastColumns;
      // Rounding each sum, and not each activation, halves the noise.
      const auto low = hn::MulFixedPoint15(signed_sums(activations, columns[0]), hn::Set(Shorts(), 128));
      const auto high = hn::Add(signed_sums(activations, columns[1]), hn::Set(Shorts(), 128));
      hn::Store(hn::OddEven(hn::BitCast(d, high), hn::BitCast(d, low)), d,
                tables.entries[pass * kPassPairs + pair][row]);
      if (pair % 2 != 0) continue;
      tables.multiples[(pass * kPassPairs + pair) / 2][row] =
          (static_cast<uint32_t>(multiples[columns[0][0]]) | static_cast<uint32_t>(multiples[columns[1][0]]) << 8U) *
          0x10001U;
    }
  }
}

template <int kRows>
HWY_INLINE void multiply_byte_strip(const ByteTables& tables, const Strip& strip) {
  const Bytes d;
  Sums<kRows> sums;
#pragma GCC unroll 12
  for (int pair = 0; pair < kBlockPairs; pair += 2) {
    const auto* stored = reinterpret_cast<const uint8_t*>(strip.indices) + pair * kPairBytes;
    hn::Vec<Bytes> indices[2 * kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < 2 * kVectors; ++v) indices[v] = hn::Load(d, stored + v * kVectorBytes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const auto first = hn::Load(d, tables.entries[pair][i]);
      const auto second = hn::Load(d, tables.entries[pair + 1][i]);
      const auto multiples = broadcast(static_cast<int32_t>(tables.multiples[pair / 2][i]));
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        // In assembly, as Highway's AVX-512 has no vpermb.
        hn::Vec<Shorts> sum;
        hn::Vec<Shorts> other;
        asm volatile("vpermb %4, %2, %0\n\tvpermb %5, %3, %1\n\tvpaddb %1, %0, %0\n\tvpmaddubsw %0, %6, %0"
                     : "=&v"(sum.raw), "=&v"(other.raw)
                     : "v"(indices[v].raw), "v"(indices[kVectors + v].raw), "v"(first.raw), "v"(second.raw),
                       "v"(multiples.raw));
        sums[i][v] = pair == 0 ? sum : hn::Add(sums[i][v], sum);
        asm volatile("" : "+v"(sums[i][v].raw) : : "memory");
      }
    }
  }
  add_to_results<kRows>(sums, tables.x_scales, strip);
}

template <int kRows>
HWY_NOINLINE void multiply_byte_block(const LutRows& job, int64_t block, const ByteTables& tables) {
  for_each_strip(job, block, [&](const Strip& strip) HWY_ATTR __attribute__((always_inline)) {
    multiply_byte_strip<kRows>(tables, strip);
  });
}

void multiply_by_byte_luts(const LutRows& job) {
  static constexpr std::array kByRows = {&multiply_byte_block<2>, &multiply_byte_block<4>, &multiply_byte_block<6>};
  const int64_t even_rows = (job.rows + 1) / 2 * 2;
  hn::Vec<Floats> signals[kLookupRows];
  for (auto& signal : signals) signal = hn::Zero(Floats());
  GroupedBlock quantized[kLookupRows];
  ByteTables tables;
  for (int64_t block = 0; block < job.weights.blocks; ++block) {
    quantize_groups(job, block, signals, quantized);
    for (int64_t row = 0; row < even_rows; ++row)
      build_byte_tables(quantized[std::min(row, job.rows - 1)], row, tables);
    kByRows[even_rows / 2 - 1](job, block, tables);
  }
  for (int64_t row = 0; row < job.rows; ++row)
    job.noise[row].signal += hn::GetLane(hn::SumOfLanes(Floats(), signals[row]));
}

}  // namespace
}  // namespace luts

RegisterLutKernels byte_lookup_kernels() {
  if (!__builtin_cpu_supports("avx512vbmi")) return {};
  return {&luts::find_indices<true>, &luts::multiply_by_byte_luts};
}
#else
RegisterLutKernels byte_lookup_kernels() { return {}; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(byte_lookup_kernels);

RegisterLutKernels byte_lut_kernels() { return HWY_DYNAMIC_DISPATCH(byte_lookup_kernels)(); }

}  // namespace milrun::kernels
#endif
