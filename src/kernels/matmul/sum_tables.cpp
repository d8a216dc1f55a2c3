#include "kernels/matmul/sum_tables.h"

#include <cstring>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/sum_tables.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/round-inl.h"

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

void find_offsets(const std::array<int, 4>& signs, const uint8_t* indices, int64_t lines, int64_t blocks,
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
  const int64_t line_bytes = blocks * TernaryWeights::kBlock / 4;
  const int64_t stride = out.pass_stride;
  // Four lines at a time fill whole cache lines of each pass.
  constexpr int64_t kGroup = 4;
  constexpr int64_t kAhead = 4096;
  for (int64_t first = 0; first < lines; first += kGroup) {
    const int64_t count = std::min(kGroup, lines - first);
    uint16_t* to = out.offsets + first * kPassTables;
    const uint8_t* from = indices + first * line_bytes;
    for (int64_t byte = 0; byte < line_bytes; byte += 2 * kPassTables, to += 2 * stride) {
      __builtin_prefetch(from + kGroup * (line_bytes + byte) + kAhead);
      for (int64_t line = 0; line < count; ++line) {
        const auto packed = hn::LoadU(bytes, from + line * line_bytes + byte);
        const auto entry = hn::Add(hn::TableLookupBytes(low_table, hn::And(packed, hn::Set(bytes, 15))),
                                   hn::TableLookupBytes(high_table, hn::ShiftRight<4>(packed)));
        constexpr int kShift = kEntryBytes == 32 ? 5 : 4;
        hn::StoreU(hn::ShiftLeft<kShift>(hn::ZipLower(shorts, entry, hn::Zero(bytes))), shorts,
                   to + line * kPassTables);
        hn::StoreU(hn::ShiftLeft<kShift>(hn::ZipUpper(shorts, entry, hn::Zero(bytes))), shorts,
                   to + stride + line * kPassTables);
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

HWY_NOINLINE void build_tables(const float* activations, const float* scales, int16_t* tables) {
  const Shorts d;
  const Floats df;
  const auto rounded = [&](int64_t k) HWY_ATTR {
    const auto low = hn::Mul(hn::Load(df, activations + k * kRows), hn::Load(df, scales));
    const auto high = hn::Mul(hn::Load(df, activations + k * kRows + kHalf), hn::Load(df, scales + kHalf));
    return hn::BitCast(d, round_to_pairs(df, low, high, hn::Set(df, 1.0F)));
  };
  for (int64_t k = 0; k < kPassDepth; k += 4) {
    hn::Vec<Shorts> low[9];
    hn::Vec<Shorts> high[9];
    signed_sums(rounded(k), rounded(k + 1), low);
    signed_sums(rounded(k + 2), rounded(k + 3), high);
#pragma GCC unroll 1
    for (const auto& upper : high) {
#pragma GCC unroll 9
      for (int i = 0; i < 9; ++i, tables += kRows) hn::Store(hn::Add(upper, low[i]), d, tables);
    }
  }
}

HWY_INLINE hn::Vec<Shorts> look_up_line(const int16_t* tables, const uint16_t* offsets) {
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
HWY_NOINLINE void run_pass(const TableProduct& product, const uint16_t* offsets, const int16_t* tables,
                           hn::Vec<Shorts> share, const float* steps) {
  const Shorts d;
  const Floats df;
  const auto low_step = hn::Load(df, steps);
  const auto high_step = hn::Load(df, steps + kHalf);
  int16_t* partial = product.partial_sums;
  float* sums = product.sums;
  const float* scales = product.weights.scales;
#pragma GCC unroll 2
  for (const uint16_t* end = offsets + product.lines * kPassTables; offsets != end;
       offsets += kPassTables, partial += kRows, sums += kRows, ++scales) {
    auto total = hn::MulFixedPoint15(look_up_line(tables, offsets), share);
    if constexpr (!kIsFirst) total = hn::Add(total, hn::Load(d, partial));
    if constexpr (kIsLast) {
      // Each half ends up in the top of its lane, and `steps` makes up for that.
      const auto pairs = hn::BitCast(Ints(), total);
      const auto low = hn::Mul(hn::ConvertTo(df, hn::ShiftLeft<16>(pairs)), low_step);
      const auto high = hn::Mul(hn::ConvertTo(df, hn::And(pairs, hn::Set(Ints(), -0x10000))), high_step);
      const auto scale = hn::Set(df, *scales);
      hn::Store(hn::MulAdd(low, scale, hn::Load(df, sums)), df, sums);
      hn::Store(hn::MulAdd(high, scale, hn::Load(df, sums + kHalf)), df, sums + kHalf);
    } else {
      hn::Store(total, d, partial);
    }
  }
}

/// How one block's activations are rounded.
struct Rounding {
  HWY_ALIGN float activations[TernaryWeights::kBlock * kRows];  ///< Zero at depths whose weights are all zero.
  HWY_ALIGN float scales[kBlockPasses][kRows];
  HWY_ALIGN float shares[kBlockPasses][kRows];  ///< A pass's step as a part of the block's, in 32768ths.
  HWY_ALIGN float steps[kRows];
};

void choose_rounding(const TableProduct& product, int64_t half, Rounding& rounding) {
  const Floats d;
  hn::Vec<Floats> magnitudes[kBlockPasses];
  auto total = hn::Set(d, kLeastMagnitude);
  auto signal = hn::Zero(d);
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    hn::Vec<Floats> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int64_t k = pass * kPassDepth; k < (pass + 1) * kPassDepth; k += 2) {
#pragma GCC unroll 2
      for (int i = 0; i < 2; ++i) {
        const auto size = hn::Set(d, product.weight_sizes[k + i]);
        const auto value = hn::Load(d, product.activations + (k + i) * kRows + half);
        const auto kept = hn::IfThenZeroElse(hn::Eq(size, hn::Zero(d)), value);
        const auto weighted = hn::Mul(value, size);
        hn::Store(kept, d, rounding.activations + (k + i) * kRows + half);
        sums[i] = hn::Add(sums[i], hn::Abs(kept));
        sums[2 + i] = hn::MulAdd(weighted, weighted, sums[2 + i]);
      }
    }
    magnitudes[pass] = hn::Add(sums[0], sums[1]);
    total = hn::Add(total, magnitudes[pass]);
    signal = hn::Add(signal, hn::Add(sums[2], sums[3]));
  }
  hn::StoreU(hn::Add(signal, hn::LoadU(d, product.signal + half)), d, product.signal + half);
  hn::StoreU(hn::MulAdd(total, total, hn::LoadU(d, product.noise + half)), d, product.noise + half);
  const auto scale = hn::Div(hn::Set(d, kLargestSum), total);
  hn::Store(hn::Mul(total, hn::Set(d, 0x1p-16F / kLargestSum)), d, rounding.steps + half);
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    const auto exact = hn::Div(hn::Mul(magnitudes[pass], hn::Set(d, 32768.0F)), total);
    const auto share = hn::Min(hn::Add(hn::Floor(exact), hn::Set(d, 1.0F)), hn::Set(d, 32767.0F));
    hn::Store(share, d, rounding.shares[pass] + half);
    hn::Store(hn::Div(hn::Mul(scale, hn::Set(d, 32768.0F)), share), d, rounding.scales[pass] + half);
  }
}

void multiply_block(const TableProduct& product) {
  const Floats df;
  Rounding rounding;
  choose_rounding(product, 0, rounding);
  choose_rounding(product, kHalf, rounding);
  alignas(64) int16_t tables[kPassTables * kEntries * kRows];
  for (int64_t pass = 0; pass < kBlockPasses; ++pass) {
    build_tables(rounding.activations + pass * kPassDepth * kRows, rounding.scales[pass], tables);
    const float* shares = rounding.shares[pass];
    const auto share = hn::BitCast(
        Shorts(), round_to_pairs(df, hn::Load(df, shares), hn::Load(df, shares + kHalf), hn::Set(df, 1.0F)));
    const auto run = pass == 0                 ? run_pass<true, false>
                     : pass + 1 < kBlockPasses ? run_pass<false, false>
                                               : run_pass<false, true>;
    run(product, product.weights.offsets + pass * product.weights.pass_stride, tables, share, rounding.steps);
  }
}

}  // namespace

SumTableKernels table_kernels() { return {kRows, &find_offsets, &multiply_block}; }
#else
SumTableKernels table_kernels() { return {}; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(table_kernels);

SumTableKernels sum_table_kernels() { return HWY_DYNAMIC_DISPATCH(table_kernels)(); }

}  // namespace milrun::kernels
#endif
