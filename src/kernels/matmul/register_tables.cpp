#include "kernels/matmul/register_tables.h"

#include <algorithm>

#include "kernels/matmul/sum_tables.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/register_tables.cpp"
#include <hwy/foreach_target.h>

#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
namespace lookups {
namespace {

using Bytes = hn::ScalableTag<uint8_t>;
using Shorts = hn::ScalableTag<int16_t>;
using Ints = hn::ScalableTag<int32_t>;
using Floats = hn::ScalableTag<float>;
constexpr int64_t kBlock = TernaryWeights::kBlock;
constexpr int64_t kVectorBytes = 64;
constexpr int64_t kLanes = 16;
/// Line i of a vector is the low half of its lane i, and line 16 + i the high half.
constexpr int64_t kVectorLines = 2 * kLanes;
constexpr int kVectors = kLookupLines / kVectorLines;

/// The depths of a pass that each table covers. A stored byte gives its first three weights to one table, and those
/// left over share the last three tables.
constexpr int kTables = 11;
constexpr int kDepths[kTables][3] = {{0, 1, 2},    {4, 5, 6},    {8, 9, 10},  {12, 13, 14}, {16, 17, 18}, {20, 21, 22},
                                     {24, 25, 26}, {28, 29, 30}, {3, 11, 19}, {7, 15, 23},  {27, 31, -1}};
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

  /// `low` and `high` hold a pass of 16 lines each, as two vectors of 16 weights a lane.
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

void find_indices(const std::array<int, 4>& signs, const uint8_t* stored, int64_t stride, int64_t lines,
                  const Lookups& out) {
  constexpr int64_t kBlockBytes = kBlock / 4;
  constexpr int64_t kBlockWords = kBlockBytes / sizeof(float);
  const Digits digits(signs);
  HWY_ALIGN float across[2][kMostLookupBlocks * kBlockWords * kLanes] = {};
  for (int64_t first = 0; first < out.lines; first += kVectorLines) {
    for (int64_t half = 0; half < 2; ++half) {
      const int64_t line = first + half * kLanes;
      if (line >= lines) continue;
      for (int64_t ahead = line + kVectorLines; ahead < std::min(lines, line + kVectorLines + kLanes); ++ahead) {
        for (int64_t byte = 0; byte < out.blocks * kBlockBytes; byte += 64)
          __builtin_prefetch(stored + ahead * stride + byte);
      }
      transpose_matrix(reinterpret_cast<const float*>(stored + line * stride), stride / int64_t{sizeof(float)},
                       std::min(kLanes, lines - line), out.blocks * kBlockWords, across[half], kLanes);
    }
    for (int64_t block = 0; block < out.blocks; ++block) {
      std::byte* to = out.indices + (block * out.lines + first) / kLookupLines * kLookupBytes +
                      first % kLookupLines / kVectorLines * kVectorBytes;
      for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
        const int64_t at = (block * kBlockWords + 2 * pass) * kLanes;
        digits.write_pass(across[0] + at, across[1] + at, to + pass * kPassBytes);
      }
    }
  }
}

/// One block of one row. Each int32 holds the same int16 twice, since only a whole lane is broadcast for free.
struct Rounded {
  HWY_ALIGN int32_t activations[kBlock];
  HWY_ALIGN int32_t shares[kBlockPasses];  ///< A pass's step as a part of the block's, in 32768ths.
  float step;
};

template <class D>
HWY_INLINE auto twice(D /*d*/, hn::Vec<D> values) {
  const auto whole = hn::NearestInt(values);
  const hn::RebindToSigned<D> ints;
  return hn::Or(hn::ShiftLeft<16>(whole), hn::And(whole, hn::Set(ints, 0xFFFF)));
}

void round_row(const LookupProduct& product, int64_t row, Rounded* rounded) {
  const float* activations = product.activations + row * product.row_stride;
  const float* weight_sizes = product.weight_sizes;
  TableNoise& noise = product.noise[row];
  const Floats d;
  const hn::Full128<float> passes;
  auto signal = hn::Zero(d);
  for (int64_t block = 0; block < product.weights.blocks; ++block, activations += kBlock, weight_sizes += kBlock) {
    hn::Vec<Floats> kept[kBlock / kLanes];
    hn::Vec<Floats> sums[kBlockPasses];
#pragma GCC unroll 8
    for (int i = 0; i < kBlock / kLanes; ++i) {
      const auto size = hn::LoadU(d, weight_sizes + i * kLanes);
      const auto value = hn::LoadU(d, activations + i * kLanes);
      const auto weighted = hn::Mul(value, size);
      signal = hn::MulAdd(weighted, weighted, signal);
      kept[i] = hn::IfThenZeroElse(hn::Eq(size, hn::Zero(d)), value);
      sums[i / 2] = i % 2 == 0 ? hn::Abs(kept[i]) : hn::Add(sums[i / 2], hn::Abs(kept[i]));
    }
    transpose_blocks(d, sums);
    const auto quarters = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
    const auto halves = hn::Add(hn::LowerHalf(quarters), hn::UpperHalf(hn::Half<Floats>(), quarters));
    const auto magnitudes = hn::Add(hn::LowerHalf(halves), hn::UpperHalf(passes, halves));
    const auto total = hn::Add(hn::SumOfLanes(passes, magnitudes), hn::Set(passes, kLeastMagnitude));
    const auto exact = hn::Div(hn::Mul(product.is_coarse ? total : magnitudes, hn::Set(passes, 32768.0F)), total);
    const auto shares = hn::Min(hn::Add(hn::Floor(exact), hn::Set(passes, 1.0F)), hn::Set(passes, 32767.0F));
    HWY_ALIGN float scales[kBlockPasses];
    hn::Store(hn::Div(hn::Set(passes, kLargestSum * 32768), hn::Mul(total, shares)), passes, scales);
    hn::Store(twice(passes, shares), hn::Full128<int32_t>(), rounded[block].shares);
    rounded[block].step = hn::GetLane(total) * (0x1p-16F / kLargestSum);
    noise.noise += hn::GetLane(total) * hn::GetLane(total);
#pragma GCC unroll 8
    for (int i = 0; i < kBlock / kLanes; ++i)
      hn::Store(twice(d, hn::Mul(kept[i], hn::Set(d, scales[i / 2]))), Ints(), rounded[block].activations + i * kLanes);
  }
  noise.signal += hn::GetLane(hn::SumOfLanes(d, signal));
}

/// For one block.
struct Tables {
  HWY_ALIGN int16_t entries[kBlockPasses][kTables][kLookupRows][kVectorLines];
  int32_t shares[kBlockPasses][kLookupRows];
  float steps[kLookupRows];
};

HWY_INLINE hn::Vec<Shorts> broadcast(int32_t both) { return hn::BitCast(Shorts(), hn::Set(Ints(), both)); }

void build_tables(const Rounded& rounded, int64_t row, Tables& tables) {
  alignas(64) static constexpr auto kSigns = [] {
    std::array<std::array<int16_t, kVectorLines>, 3> signs{};
    for (int place = 0, unit = 1; place < 3; ++place, unit *= 3) {
      for (int i = 0; i < kVectorLines; ++i) signs[place][i] = static_cast<int16_t>(i / unit % 3 - 1);
    }
    return signs;
  }();
  const Shorts d;
  tables.steps[row] = rounded.step;
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    tables.shares[pass][row] = rounded.shares[pass];
    const int32_t* activations = rounded.activations + pass * kPassDepth;
#pragma GCC unroll 11
    for (int table = 0; table < kTables; ++table) {
      const auto term = [&](int place) HWY_ATTR {
        const int depth = kDepths[table][place];
        return depth < 0 ? hn::Zero(d) : hn::Mul(broadcast(activations[depth]), hn::Load(d, kSigns[place].data()));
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
    const auto table = hn::Load(Shorts(), tables + i * kVectorLines);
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
  constexpr int64_t kTableStride = kLookupRows * kVectorLines;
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
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) __builtin_prefetch(stored + 4 * kPairBytes + v * kVectorBytes);
    look_up<false>(tables + 2 * kTableStride, indices, sums);
  }
}

/// kLookupLines columns of some rows.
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
  HWY_ALIGN int16_t partial[kRows * kVectors][kVectorLines];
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
    const auto step = hn::Set(df, tables.steps[i]);
#pragma GCC unroll 8
    for (int half = 0; half < 2 * kVectors; ++half) {
      // Each half ends up in the top of its lane, and the step makes up for that.
      const auto pairs = hn::BitCast(Ints(), sums[i][half / 2]);
      const auto top = half % 2 == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(Ints(), -0x10000));
      const auto value = hn::Mul(hn::ConvertTo(df, top), step);
      const auto start = hn::LoadU(df, strip.start + i * strip.start_stride + half * kLanes);
      hn::StoreU(hn::MulAdd(value, hn::Load(df, strip.scales + half * kLanes), start), df,
                 strip.out + i * strip.out_stride + half * kLanes);
    }
  }
}

template <bool kIsCoarse>
constexpr decltype(&multiply_strip<2, false>) kStrips[] = {&multiply_strip<2, kIsCoarse>, &multiply_strip<4, kIsCoarse>,
                                                           &multiply_strip<6, kIsCoarse>};

void multiply_rows(const LookupProduct& product) {
  const Lookups& weights = product.weights;
  const int64_t even_rows = (product.rows + 1) / 2 * 2;
  const auto multiply = (product.is_coarse ? kStrips<true> : kStrips<false>)[even_rows / 2 - 1];
  Rounded rounded[kLookupRows][kMostLookupBlocks];
  for (int64_t row = 0; row < product.rows; ++row) round_row(product, row, rounded[row]);
  Tables tables;
  const std::byte* indices = weights.indices;
  for (int64_t block = 0; block < weights.blocks; ++block) {
    for (int64_t row = 0; row < even_rows; ++row)
      build_tables(rounded[std::min(row, product.rows - 1)][block], row, tables);
    for (int64_t line = 0; line < weights.lines; line += kLookupLines, indices += kLookupBytes) {
      // The next rows, and their place in the result, arrive a row at a time during the arithmetic.
      if (const int64_t row = kLookupRows + line / kLookupLines; row < 2 * kLookupRows) {
        for (int64_t k = 0; k < kBlock; k += kLanes)
          __builtin_prefetch(product.activations + row * product.row_stride + block * kBlock + k, 0, 2);
      }
      for (int64_t j = 0; j < kLookupLines && block < kLookupRows; j += kLanes)
        __builtin_prefetch(product.out + (kLookupRows + block) * product.out_stride + line + j, 1, 2);
      Strip strip{indices,
                  weights.scales + block * weights.lines + line,
                  product.out + line,
                  product.out_stride,
                  product.out + line,
                  product.out_stride};
      if (block == 0 && !product.accumulates) {
        static constexpr float kZeros[kLookupLines] = {};
        strip.start = product.bias != nullptr ? product.bias + line : kZeros;
        strip.start_stride = 0;
      }
      multiply(tables, strip);
    }
  }
}

}  // namespace
}  // namespace lookups

RegisterTableKernels lookup_kernels() { return {&lookups::find_indices, &lookups::multiply_rows}; }
#else
RegisterTableKernels lookup_kernels() { return {}; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(lookup_kernels);

RegisterTableKernels register_table_kernels() { return HWY_DYNAMIC_DISPATCH(lookup_kernels)(); }

}  // namespace milrun::kernels
#endif
