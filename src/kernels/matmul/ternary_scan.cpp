// The passes over ternary weights that their first use makes. They read the 2-bit indices and the palettes as they are
// stored, and never decode a weight.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/matmul/ternary.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/ternary_scan.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kIndicesPerWord = 16;
constexpr int64_t kWordsPerBlock = TernaryWeights::kBlock / kIndicesPerWord;
constexpr int64_t kChannelsAtOnce = 32;

/// Writes, in place of each index, 1 if its weight is not zero and else 0. `words` is a whole number of blocks.
void mark_used(const std::array<int, 4>& signs, const std::uint8_t* indices, int64_t words, std::uint32_t* used) {
  const hn::CappedTag<std::uint32_t, kWordsPerBlock> d;
  constexpr std::uint32_t kLowBits = 0x55555555;
  hn::Vec<decltype(d)> marks[4];
  for (int i = 0; i < 4; ++i) marks[i] = hn::Set(d, signs[i] != 0 ? kLowBits : 0);
  const auto choose = [](auto bits, auto if_set, auto if_clear)
                          HWY_ATTR { return hn::Or(hn::And(bits, if_set), hn::AndNot(bits, if_clear)); };
  for (int64_t i = 0; i < words; i += hn::Lanes(d)) {
    const auto low = hn::LoadU(d, reinterpret_cast<const std::uint32_t*>(indices) + i);
    hn::StoreU(choose(hn::ShiftRight<1>(low), choose(low, marks[3], marks[2]), choose(low, marks[1], marks[0])), d,
               used + i);
  }
}

HWY_INLINE int count_used(const std::uint32_t* block) {
  std::uint64_t marks[4];
  std::memcpy(marks, block, sizeof marks);
  return std::popcount(marks[0] + 2 * marks[1]) + std::popcount(marks[2] + 2 * marks[3]);
}

/// `scales` are kChannelsAtOnce apart. `counts` is room for a number for each block.
void note_channel(const std::uint32_t* used, const float* scales, std::span<int> counts, int64_t channel,
                  RowScan& scan) {
  const int64_t blocks = std::ssize(counts);
  const int64_t k_size = blocks * TernaryWeights::kBlock;
  float sum = 0;
  float least = INFINITY;
  int64_t large = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    const float square = scales[block * kChannelsAtOnce] * scales[block * kChannelsAtOnce];
    counts[block] = count_used(used + block * kWordsPerBlock);
    large += counts[block];
    sum += square * static_cast<float>(counts[block]);
    least = std::min(least, square);
  }
  if (sum == 0) return;
  const float level = sum / static_cast<float>(16 * k_size);
  for (int64_t block = 0; least < level && block < blocks; ++block) {
    if (scales[block * kChannelsAtOnce] * scales[block * kChannelsAtOnce] < level) large -= counts[block];
  }
  scan.most_small = std::max(scan.most_small, k_size - large);
  for (int64_t block = 0; block < blocks; ++block) {
    const float quarters = 4 * scales[block * kChannelsAtOnce];
    if (counts[block] > 0 && quarters != std::trunc(quarters)) return;
  }
  scan.quarter_rows.push_back(channel);
}

/// For one block of some channels, whose marks are `stride` apart.
void add_block_squares(const std::uint32_t* used, int64_t stride, const float* scales, int64_t channels, float* sums) {
  using Tag = hn::CappedTag<float, kIndicesPerWord>;
  const Tag d;
  const hn::RebindToUnsigned<Tag> words;
  constexpr int kWidth = hn::MaxLanes(Tag());
  alignas(64) static constexpr auto kColumnBits = [] {
    std::array<std::uint32_t, kIndicesPerWord> bits{};
    for (size_t i = 0; i < bits.size(); ++i) bits[i] = 1U << (2 * i);
    return bits;
  }();
  float squares[kChannelsAtOnce];
  // The square of a tiny scale would be zero.
  for (int64_t j = 0; j < channels; ++j) squares[j] = scales[j] * scales[j] + std::min(std::abs(scales[j]), 1e-30F);
  for (int first = 0; first < kIndicesPerWord; first += kWidth) {
    const auto bits = hn::Load(words, kColumnBits.data() + first);
    hn::Vec<Tag> totals[kWordsPerBlock];
    for (int i = 0; i < kWordsPerBlock; ++i) totals[i] = hn::LoadU(d, sums + i * kIndicesPerWord + first);
    for (int64_t j = 0; j < channels; ++j) {
#pragma GCC unroll 8
      for (int i = 0; i < kWordsPerBlock; ++i) {
        const auto is_used = hn::RebindMask(d, hn::TestBit(hn::Set(words, used[j * stride + i]), bits));
        totals[i] = hn::IfThenElse(is_used, hn::Add(totals[i], hn::Set(d, squares[j])), totals[i]);
      }
    }
    for (int i = 0; i < kWordsPerBlock; ++i) hn::StoreU(totals[i], d, sums + i * kIndicesPerWord + first);
  }
}

}  // namespace

void scan_indices(const TernaryWeights& weights, Range channels, RowScan& scan) {
  const int64_t words = weights.blocks * kWordsPerBlock;
  std::vector<std::uint32_t> used(kChannelsAtOnce * words);
  std::vector<float> scales(kChannelsAtOnce * weights.blocks);
  std::vector<int> counts(weights.blocks);
  for (int64_t first = channels.first; first < channels.end(); first += kChannelsAtOnce) {
    const int64_t count = std::min(kChannelsAtOnce, channels.end() - first);
    read_scales(weights, {first, count}, {0, weights.blocks}, scales.data(), kChannelsAtOnce);
    mark_used(weights.signs, weights.indices + first * words * sizeof(std::uint32_t), count * words, used.data());
    for (int64_t j = 0; j < count; ++j) note_channel(&used[j * words], &scales[j], counts, first + j, scan);
    for (int64_t block = 0; block < weights.blocks; ++block) {
      add_block_squares(&used[block * kWordsPerBlock], words, &scales[block * kChannelsAtOnce], count,
                        &scan.column_squares[block * TernaryWeights::kBlock]);
    }
  }
}

bool scan_palettes([[maybe_unused]] const TernaryWeights& weights, [[maybe_unused]] const FloatRows& entries,
                   [[maybe_unused]] float* typical) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  // A palette fills one 128-bit block of a vector.
  alignas(16) float signs[4];
  std::ranges::transform(weights.signs, signs, [](int sign) { return static_cast<float>(sign); });
  const std::uint32_t unit_bytes = 0x03020100U + 0x04040404U * static_cast<std::uint32_t>(weights.unit_entry);
  const auto scan_with = [&](auto d) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> words;
    const auto pattern = hn::LoadDup128(d, signs);
    auto misfit = hn::Zero(d);
    for (int64_t i = 0; i < entries.rows; ++i) {
      auto squares = hn::Zero(d);
      for (int64_t j = 0; j < entries.columns; j += hn::Lanes(d)) {
        const auto palettes = hn::LoadU(d, entries.data + i * entries.stride + j);
        const auto scales =
            hn::BitCast(d, hn::TableLookupBytes(hn::BitCast(words, palettes), hn::Set(words, unit_bytes)));
        // An infinity gives NaN here, which is not zero either.
        misfit = hn::Or(misfit, hn::Abs(hn::NegMulAdd(scales, pattern, palettes)));
        squares = hn::MulAdd(scales, scales, squares);
      }
      typical[i] = std::sqrt(hn::GetLane(hn::SumOfLanes(d, squares)) / static_cast<float>(entries.columns));
    }
    return hn::AllTrue(words, hn::Eq(hn::BitCast(words, misfit), hn::Zero(words)));
  };
  const hn::ScalableTag<float> widest;
  return entries.columns % static_cast<int64_t>(hn::Lanes(widest)) == 0 ? scan_with(widest)
                                                                        : scan_with(hn::Full128<float>());
#endif
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(scan_indices);
HWY_EXPORT(scan_palettes);

void scan_ternary_rows(const TernaryWeights& weights, Range channels, RowScan& scan) {
  HWY_DYNAMIC_DISPATCH(scan_indices)(weights, channels, scan);
}

bool follow_signs(const TernaryWeights& weights, const FloatRows& entries, float* typical) {
  return HWY_DYNAMIC_DISPATCH(scan_palettes)(weights, entries, typical);
}

}  // namespace milrun::kernels
#endif
