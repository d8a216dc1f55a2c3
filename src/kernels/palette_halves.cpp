#include "kernels/palette_halves.h"

#include <utility>

#include "kernels/blocks.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/palette_halves.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <int kBits>
void look_up_each(const uint8_t* indices, int64_t first, int64_t end, const uint16_t* table, uint16_t* out) {
  for (auto i = static_cast<uint64_t>(first); i < static_cast<uint64_t>(end); ++i)
    *out++ = table[(indices[i * kBits / 8] >> (i * kBits % 8)) & ((1U << kBits) - 1)];
}

#if HWY_TARGET == HWY_AVX3
/// Looks up as many whole vectors as there are, and returns their size. The table fits in eight registers.
int64_t look_up_bytes(const uint8_t* indices, int64_t count, const uint16_t* table, uint16_t* out) {
  const hn::ScalableTag<uint16_t> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> entries[8];
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) entries[i] = hn::LoadU(d, table + i * kLanes);
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    const auto index = hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), indices + done));
    // Highway 1.0.3 has no shuffle of 16-bit lanes.
    const auto quarter = [&](int i) HWY_ATTR {
      return hn::Vec<decltype(d)>{_mm512_permutex2var_epi16(entries[i].raw, index.raw, entries[i + 1].raw)};
    };
    const auto is_odd = hn::TestBit(index, hn::Set(d, 64));
    const auto entry =
        hn::IfThenElse(hn::TestBit(index, hn::Set(d, 128)), hn::IfThenElse(is_odd, quarter(6), quarter(4)),
                       hn::IfThenElse(is_odd, quarter(2), quarter(0)));
    hn::StoreU(entry, d, out + done);
  }
  return done;
}
#elif HWY_TARGET == HWY_AVX2
/// Looks up as many whole pairs of vectors as there are, and returns their size. A shuffle reads 16 entries, and gives
/// zero for a negative index. So each group of 16 is stored as its difference from the one before, the index is lowered
/// by 16 from group to group, and the results are added up; the upper 128 entries are a second such series.
int64_t look_up_bytes(const uint8_t* indices, int64_t count, const uint16_t* table, uint16_t* out) {
  const hn::ScalableTag<uint8_t> d;
  const int64_t lanes = hn::Lanes(d);
  if (count < 4 * lanes) return 0;
  const hn::Full128<uint8_t> block;
  HWY_ALIGN uint8_t steps[16][2][16];
  for (int64_t series = 0; series < 16; series += 8) {
    auto last_low = hn::Zero(block);
    auto last_high = hn::Zero(block);
    for (int64_t group = series; group < series + 8; ++group) {
      const auto first = hn::LoadU(block, reinterpret_cast<const uint8_t*>(table + 16 * group));
      const auto second = hn::LoadU(block, reinterpret_cast<const uint8_t*>(table + 16 * group + 8));
      const auto low = hn::ConcatEven(block, second, first);
      const auto high = hn::ConcatOdd(block, second, first);
      hn::Store(hn::Xor(low, std::exchange(last_low, low)), block, steps[group][0]);
      hn::Store(hn::Xor(high, std::exchange(last_high, high)), block, steps[group][1]);
    }
  }
  const hn::RebindToSigned<decltype(d)> di;
  int64_t done = 0;
  for (; done + 2 * lanes <= count; done += 2 * lanes) {
    hn::Vec<decltype(d)> bytes[2][2] = {{hn::Zero(d), hn::Zero(d)}, {hn::Zero(d), hn::Zero(d)}};
    for (int series = 0; series < 2; ++series) {
      const auto flip = hn::Set(d, 128 * series);
      hn::Vec<decltype(d)> index[2] = {hn::Xor(hn::LoadU(d, indices + done), flip),
                                       hn::Xor(hn::LoadU(d, indices + done + lanes), flip)};
#pragma GCC unroll 8
      for (int group = 0; group < 8; ++group) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const auto step = hn::LoadDup128(d, steps[8 * series + group][i / 2]);
          bytes[i % 2][i / 2] = hn::Xor(bytes[i % 2][i / 2], hn::TableLookupBytesOr0(step, index[i % 2]));
        }
#pragma GCC unroll 2
        for (auto& lowered : index)
          lowered = hn::BitCast(d, hn::SaturatedSub(hn::BitCast(di, lowered), hn::Set(di, 16)));
      }
    }
    for (int i = 0; i < 2; ++i)
      hn::StoreInterleaved2(bytes[i][0], bytes[i][1], d, reinterpret_cast<uint8_t*>(out + done + i * lanes));
  }
  return done;
}

#else
/// Narrower vectors would not beat plain loads.
[[maybe_unused]] int64_t look_up_bytes(const uint8_t*, int64_t, const uint16_t*, uint16_t*) { return 0; }
#endif

#if HWY_TARGET != HWY_SCALAR
/// Looks up the indices in `bytes` bytes, a multiple of 16.
template <int kBits>
HWY_INLINE void shuffle_entries(const uint8_t* indices, int64_t bytes, const uint16_t* table, uint16_t* out) {
  const hn::Full128<uint8_t> d;
  const auto* entries = reinterpret_cast<const uint8_t*>(table);
  const auto first =
      kBits == 2 ? hn::ZeroExtendVector(d, hn::LoadU(hn::Full64<uint8_t>(), entries)) : hn::LoadU(d, entries);
  const auto second = kBits == 2 ? first : hn::LoadU(d, entries + 16);
  const auto low_bytes = hn::ConcatEven(d, second, first);
  const auto high_bytes = hn::ConcatOdd(d, second, first);
  auto* to = reinterpret_cast<uint8_t*>(out);
  const auto write = [&](auto index) HWY_ATTR {
    const auto low = hn::TableLookupBytes(low_bytes, index);
    const auto high = hn::TableLookupBytes(high_bytes, index);
    hn::StoreU(hn::InterleaveLower(d, low, high), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low, high), d, to + 16);
    to += 32;
  };
  const auto write_nibbles = [&](auto nibbles) HWY_ATTR {
    if constexpr (kBits == 4) {
      write(nibbles);
    } else {
      const auto even = hn::And(nibbles, hn::Set(d, 3));
      const auto odd = hn::ShiftRight<2>(nibbles);
      write(hn::InterleaveLower(d, even, odd));
      write(hn::InterleaveUpper(d, even, odd));
    }
  };
  for (int64_t i = 0; i < bytes; i += 16) {
    const auto packed = hn::LoadU(d, indices + i);
    const auto even = hn::And(packed, hn::Set(d, 15));
    const auto odd = hn::ShiftRight<4>(packed);
    write_nibbles(hn::InterleaveLower(d, even, odd));
    write_nibbles(hn::InterleaveUpper(d, even, odd));
  }
}
#endif

template <int kBits>
void look_up_runs(const uint8_t* indices, int64_t first, int64_t count, int64_t run, int64_t skipped,
                  const uint16_t* table, uint16_t* out) {
  const int64_t last = first + count;
  for (int64_t end = std::min(last, first + run - skipped); first < last;
       first = end, end = std::min(last, end + run), table += 1 << kBits) {
    int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
    if constexpr (kBits != 8) {
      constexpr int64_t kPerVector = 128 / kBits;
      if (first * kBits % 8 == 0) done = (end - first) / kPerVector * kPerVector;
      shuffle_entries<kBits>(indices + first * kBits / 8, done * kBits / 8, table, out);
    } else {
      done = look_up_bytes(indices + first, end - first, table, out);
    }
#endif
    look_up_each<kBits>(indices, first + done, end, table, out + done);
    out += end - first;
  }
}

}  // namespace

void look_up_halves(int bits, const uint8_t* indices, int64_t first, int64_t count, int64_t run, int64_t skipped,
                    const uint16_t* table, uint16_t* out) {
  (bits == 8   ? look_up_runs<8>
   : bits == 4 ? look_up_runs<4>
               : look_up_runs<2>)(indices, first, count, run, skipped, table, out);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(look_up_halves);

bool decodes_to_halves(const Constant& constant) {
  const Palette* palette = constant.as<Palette>();
  if (palette == nullptr || palette->indices->as<Dense>() == nullptr || palette->table->as<Dense>() == nullptr)
    return false;
  const int bits = bits_of(palette->indices->dtype);
  return palette->table->dtype == DType::kFp16 && palette->table->shape.back() == 1 &&
         (bits == 2 || bits == 4 || bits == 8);
}

void decode_halves(const Constant& constant, int64_t first, int64_t count, uint16_t* out) {
  const Palette& palette = *constant.as<Palette>();
  const int bits = bits_of(palette.indices->dtype);
  const auto* indices = reinterpret_cast<const uint8_t*>(palette.indices->as<Dense>()->bytes.data());
  const auto* tables = reinterpret_cast<const uint16_t*>(palette.table->as<Dense>()->bytes.data());
  const Blocks blocks(palette.indices->shape, palette.table->shape);
  blocks.for_each_piece(first, count, count, [&](int64_t position, int64_t size, int64_t block, int64_t skipped) {
    HWY_DYNAMIC_DISPATCH(look_up_halves)(bits, indices, position, size, blocks.run(), skipped, tables + (block << bits),
                                         out + (position - first));
  });
}

}  // namespace milrun::kernels
#endif
