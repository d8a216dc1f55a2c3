#include "kernels/matmul/interleaved_dots.h"

#include "kernels/matmul/dot_products.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/interleaved_dots.cpp"
#include <hwy/foreach_target.h>

#include "kernels/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace interleaved {
namespace {

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<int16_t, Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kLines = 2 * kLanes;

bool round_blocks(const float* x, int64_t blocks, RoundedBlock* out) {
  constexpr int kVectors = kInterleavedBlock / kLanes;
  alignas(16) static constexpr uint8_t kOrder[] = {1, 5, 9, 13, 0, 4, 8, 12, 3, 7, 11, 15, 2, 6, 10, 14};
  const Floats d;
  const hn::Rebind<int16_t, Floats> shorts;
  const hn::Repartition<uint8_t, decltype(shorts)> bytes;
  auto squares = hn::Zero(d);
  for (const RoundedBlock* end = out + blocks; out != end; ++out, x += kInterleavedBlock) {
    auto top = hn::Set(d, 1e-30F);
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) top = hn::Max(top, hn::Abs(hn::LoadU(d, x + i * kLanes)));
    top = hn::MaxOfLanes(d, top);
    const auto scale = hn::Set(d, kLargestRounded / hn::GetLane(top));
    auto sum = hn::Zero(d);
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      const auto value = hn::LoadU(d, x + i * kLanes);
      const auto whole = hn::Round(hn::Mul(value, scale));
      squares = hn::MulAdd(value, value, squares);
      sum = hn::Add(sum, whole);
      const auto raised = hn::Add(hn::DemoteTo(shorts, hn::NearestInt(whole)), hn::Set(shorts, 128));
      const auto halves = hn::BitCast(bytes, hn::Xor(raised, hn::Set(shorts, 128)));
      hn::StoreU(hn::TableLookupBytes(halves, hn::LoadDup128(bytes, kOrder)), bytes,
                 reinterpret_cast<uint8_t*>(out->words + i * kLanes / 2));
    }
    out->step = hn::GetLane(top) * (1 / kLargestRounded);
    out->sum = hn::GetLane(hn::SumOfLanes(d, sum)) * out->step;
  }
  return hn::AllTrue(d, hn::IsFinite(squares));
}

/// Without VNNI the sums are int16, which hold the eight pairs of products of a block.
template <bool kHasVnni>
HWY_INLINE void add_products(hn::Vec<Ints> weights, hn::Vec<Ints> activations, hn::Vec<Ints>& sums) {
  if constexpr (kHasVnni) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(activations.raw));
  } else {
    hn::Vec<Ints> products;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                 : "+v"(sums.raw), "=&v"(products.raw)
                 : "v"(weights.raw), "v"(activations.raw));
  }
}

template <bool kHasVnni>
HWY_INLINE hn::Vec<Ints> join(hn::Vec<Ints> high, hn::Vec<Ints> low) {
  if constexpr (kHasVnni) return hn::Add(hn::ShiftLeft<8>(high), low);
  const Shorts d;
  auto other = hn::Zero(Ints());
  const auto sum =
      hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(d, high), hn::Set(d, 256), hn::Zero(Ints()), other);
  return hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(d, low), hn::Set(d, 1), sum, other);
}

template <bool kHasVnni>
void add_dots(const RoundedBlock* row, const InterleavedStrips& given, float* sums) {
  const Floats d;
  const Ints di;
  const InterleavedStrips strips = given;
  constexpr int64_t kCacheLineWords = 16;
  constexpr int64_t kWordsAhead = 2048;  // What memory delivers in about twice its latency.
  const auto nibbles = hn::Set(di, 0x0F0F0F0F);
  const auto* words = reinterpret_cast<const int32_t*>(strips.bytes);
  for (int64_t strip = 0; strip < strips.count; ++strip, sums += kLines) {
    hn::Vec<Floats> totals[2] = {hn::LoadU(d, sums), hn::LoadU(d, sums + kLanes)};
    for (const RoundedBlock* x = row; x != row + strips.blocks; ++x) {
      hn::Vec<Ints> high[2] = {hn::Zero(di), hn::Zero(di)};
      hn::Vec<Ints> low[2] = {hn::Zero(di), hn::Zero(di)};
#pragma GCC unroll 9
      for (int64_t word = 0; word < 4 * kLines + kLanes; word += kCacheLineWords)
        __builtin_prefetch(words + kWordsAhead + word);
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part, words += kLines) {
        const hn::Vec<Ints> packed[2] = {hn::Load(di, words), hn::Load(di, words + kLanes)};
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const int half = i % 2;
          const auto weights = hn::And(i < 2 ? packed[half] : hn::ShiftRight<4>(packed[half]), nibbles);
          add_products<kHasVnni>(weights, hn::Set(di, x->words[4 * part + i / 2 * 2]), high[half]);
          add_products<kHasVnni>(weights, hn::Set(di, x->words[4 * part + i / 2 * 2 + 1]), low[half]);
        }
      }
      const auto* halves = reinterpret_cast<const uint16_t*>(words);
      const auto sum = hn::Set(d, x->sum);
      const auto added = hn::Mul(sum, hn::Set(d, strips.shift));
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        auto dot = hn::MulSub(hn::ConvertTo(d, join<kHasVnni>(high[half], low[half])), hn::Set(d, x->step), added);
        if (strips.has_offsets) dot = hn::NegMulAdd(load_halves(d, halves + kLines + half * kLanes), sum, dot);
        totals[half] = hn::MulAdd(dot, load_halves(d, halves + half * kLanes), totals[half]);
      }
      words += strips.has_offsets ? kLines : kLanes;
    }
    hn::StoreU(totals[0], d, sums);
    hn::StoreU(totals[1], d, sums + kLanes);
  }
}

InterleavedKernels choose_kernels() {
#if HWY_TARGET == HWY_AVX3
  if (has_avx512_vnni()) return {kLines, &round_blocks, &add_dots<true>};
#endif
  return {kLines, &round_blocks, &add_dots<false>};
}

}  // namespace
}  // namespace interleaved

const InterleavedKernels* target_interleaved_kernels() {
  static const InterleavedKernels kKernels = interleaved::choose_kernels();
  return &kKernels;
}
#else
const InterleavedKernels* target_interleaved_kernels() {
  static constexpr InterleavedKernels kNone;
  return &kNone;
}
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(target_interleaved_kernels);

const InterleavedKernels& interleaved_kernels() { return *HWY_DYNAMIC_DISPATCH(target_interleaved_kernels)(); }

}  // namespace milrun::kernels
#endif
