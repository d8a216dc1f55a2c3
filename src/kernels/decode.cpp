// Decodes any range of a constant's elements. An affine or palette constant is divided into blocks that each have a
// scale or a table. In row-major order its elements therefore come in runs that share one, and the vector loops here
// take a series of runs. `Blocks`, further down, works out where the runs are.
#include "kernels/decode.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/buffer.h"
#include "kernels/convert.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/decode.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

namespace {

/// Weights come from memory on every call. This halves the time of 4-bit palettes, and saves a quarter with 8 bits.
HWY_INLINE void prefetch_later(const uint8_t* stored) {
  constexpr int64_t kAhead = 2048;
  __builtin_prefetch(stored + kAhead);
}

/// Reads a vector of successive integers of 4 or 8 bits as floats.
template <int kBits, bool kIsSigned, class D>
HWY_INLINE hn::Vec<D> load_integers(D d, const uint8_t* bytes) {
  const hn::RebindToSigned<D> di;
  if constexpr (kBits == 8) {
    using Byte = std::conditional_t<kIsSigned, int8_t, uint8_t>;
    return hn::ConvertTo(d, hn::PromoteTo(di, hn::LoadU(hn::Rebind<Byte, D>(), reinterpret_cast<const Byte*>(bytes))));
  } else {
    // Each lane takes the word that holds its nibble, and shifts the nibble to the top and then back down.
    const hn::RebindToUnsigned<D> du;
    constexpr size_t kCount = hn::MaxLanes(D());
    uint32_t words[2] = {};
    std::memcpy(words, bytes, kCount / 2);
    auto lanes = hn::Set(du, words[0]);
    if constexpr (kCount > 8) lanes = hn::IfThenElse(hn::FirstN(du, 8), lanes, hn::Set(du, words[1]));
    const auto top = hn::Shl(lanes, hn::ShiftLeft<2>(hn::AndNot(hn::Iota(du, 0), hn::Set(du, 7))));
    return hn::ConvertTo(
        d, kIsSigned ? hn::ShiftRight<28>(hn::BitCast(di, top)) : hn::BitCast(di, hn::ShiftRight<28>(top)));
  }
}

template <int kBits, bool kIsSigned>
void dequantize_runs(const uint8_t* bytes, int64_t first, int64_t count, int64_t run, int64_t skipped,
                     const float* scales, const float* offsets, float* out) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  const auto take_one = [&](int64_t i) {
    constexpr int kSignBit = kIsSigned ? 1 << (kBits - 1) : 0;
    const int64_t bit = (first + i) * kBits;
    const int stored = (bytes[bit / 8] >> (bit % 8)) & ((1 << kBits) - 1);
    out[i] = (static_cast<float>((stored ^ kSignBit) - kSignBit) - *offsets) * *scales;
  };
  for (int64_t i = 0, run_end = run - skipped; i < count; run_end += run, ++scales, ++offsets) {
    const int64_t end = std::min(run_end, count);
    if constexpr (kCount > 1) {
      if (kBits == 4 && ((first + i) & 1) != 0) take_one(i++);
      const auto scale = hn::Set(d, *scales);
      const auto offset = hn::Set(d, *offsets);
      const uint8_t* next = bytes + ((first + i) >> (kBits == 4 ? 1 : 0));
#pragma GCC unroll 1
      for (; i + kCount <= end; i += kCount, next += kCount * kBits / 8) {
        prefetch_later(next);
        hn::StoreU(hn::Mul(hn::Sub(load_integers<kBits, kIsSigned>(d, next), offset), scale), d, out + i);
      }
    }
    for (; HWY_UNLIKELY(i < end); ++i) take_one(i);
  }
}

}  // namespace

/// As `shift_and_scale`, straight from integers of 4 or 8 bits.
void dequantize_stored(DType dtype, const uint8_t* bytes, int64_t first, int64_t count, int64_t run, int64_t skipped,
                       const float* scales, const float* offsets, float* out) {
  (dtype == DType::kInt8    ? dequantize_runs<8, true>
   : dtype == DType::kUint8 ? dequantize_runs<8, false>
   : dtype == DType::kInt4  ? dequantize_runs<4, true>
                            : dequantize_runs<4, false>)(bytes, first, count, run, skipped, scales, offsets, out);
}

/// values = (values - offset) * scale, with the next scale and offset for each run.
void shift_and_scale(float* values, int64_t count, int64_t run, int64_t skipped, const float* scales,
                     const float* offsets) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  if (run == 1) {
    for (; i < count; ++i) values[i] = (values[i] - offsets[i]) * scales[i];
    return;
  }
  for (int64_t run_end = run - skipped; i < count; run_end += run, ++scales, ++offsets) {
    const int64_t end = std::min(run_end, count);
    const auto scale = hn::Set(d, *scales);
    const auto offset = hn::Set(d, *offsets);
    for (; i + lanes <= end; i += lanes)
      hn::StoreU(hn::Mul(hn::Sub(hn::LoadU(d, values + i), offset), scale), d, values + i);
    for (; i < end; ++i) values[i] = (values[i] - *offsets) * *scales;
  }
}

/// Replaces each index by its entry, with the next table for each run. It may read two whole vectors at each table.
void look_up(Word* words, int64_t count, int64_t run, int64_t skipped, const Word* table, int64_t entries) {
  const hn::ScalableTag<Word> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  for (int64_t run_end = run - skipped; i < count; run_end += run, table += entries) {
    const int64_t end = std::min(run_end, count);
    if (lanes > 1 && entries <= 2 * lanes) {
      const auto low = hn::LoadU(d, table);
      const auto high = hn::LoadU(d, table + lanes);
      for (; i + lanes <= end; i += lanes) {
        const auto index = hn::LoadU(d, words + i);
        const auto lane = hn::IndicesFromVec(d, hn::And(index, hn::Set(d, lanes - 1)));
        const auto is_high = hn::TestBit(index, hn::Set(d, lanes));
        hn::StoreU(hn::IfThenElse(is_high, hn::TableLookupLanes(high, lane), hn::TableLookupLanes(low, lane)), d,
                   words + i);
      }
    }
    for (; i < end; ++i) words[i] = table[words[i]];
  }
}

namespace {

template <int kBits>
void look_up_each(const uint8_t* indices, int64_t first, int64_t end, const uint16_t* table, uint16_t* out) {
  for (auto bit = static_cast<uint64_t>(first) * kBits; bit < static_cast<uint64_t>(end) * kBits; bit += kBits) {
    unsigned bits = indices[bit / 8];
    if constexpr (8 % kBits != 0) bits |= unsigned{indices[(bit + kBits - 1) / 8]} << 8U;
    *out++ = table[(bits >> (bit % 8)) & ((1U << kBits) - 1)];
  }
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
    prefetch_later(indices + done);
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
  HWY_ALIGN uint8_t deltas[16][2][16];
  for (int64_t series = 0; series < 16; series += 8) {
    auto last_low = hn::Zero(block);
    auto last_high = hn::Zero(block);
    for (int64_t group = series; group < series + 8; ++group) {
      const auto first = hn::LoadU(block, reinterpret_cast<const uint8_t*>(table + 16 * group));
      const auto second = hn::LoadU(block, reinterpret_cast<const uint8_t*>(table + 16 * group + 8));
      const auto low = hn::ConcatEven(block, second, first);
      const auto high = hn::ConcatOdd(block, second, first);
      hn::Store(hn::Xor(low, std::exchange(last_low, low)), block, deltas[group][0]);
      hn::Store(hn::Xor(high, std::exchange(last_high, high)), block, deltas[group][1]);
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
          const auto delta = hn::LoadDup128(d, deltas[8 * series + group][i / 2]);
          bytes[i % 2][i / 2] = hn::Xor(bytes[i % 2][i / 2], hn::TableLookupBytesOr0(delta, index[i % 2]));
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

#if HWY_TARGET == HWY_AVX3
/// For each of 32 indices, the 16-bit word that its 128-bit block starts from, its two bytes there, and its shift.
template <int kBits>
struct IndexPlaces {
  uint16_t words[32] = {};
  uint16_t bytes[32] = {};
  uint16_t shifts[32] = {};

  constexpr IndexPlaces() {
    for (int i = 0; i < 32; ++i) {
      words[i] = static_cast<uint16_t>(i / 8 * kBits / 2 + i % 8);
      bytes[i] = static_cast<uint16_t>(i % 8 * kBits / 8 * 0x101 + 0x100);
      shifts[i] = static_cast<uint16_t>(i * kBits % 8);
    }
  }
};

/// Looks up as many whole vectors of indices of 2, 4 or 6 bits as there are, and returns their size.
template <int kBits>
HWY_INLINE int64_t look_up_packed(const uint8_t* indices, int64_t count, const uint16_t* table, uint16_t* out) {
  static constexpr IndexPlaces<kBits> kPlaces;
  const auto load = [](const uint16_t* from) HWY_ATTR { return _mm512_loadu_si512(from); };
  const auto first = _mm512_maskz_loadu_epi16(kBits == 2 ? 0xFU : kBits == 4 ? 0xFFFFU : ~0U, table);
  const auto second = kBits == 6 ? load(table + 32) : first;
  const auto mask = _mm512_set1_epi16((1 << kBits) - 1);
  int64_t done = 0;
  for (; done + 32 <= count; done += 32, indices += int64_t{4} * kBits) {
    prefetch_later(indices);
    const auto packed = _mm512_castsi256_si512(_mm256_maskz_loadu_epi32((1U << kBits) - 1, indices));
    const auto pairs = _mm512_shuffle_epi8(_mm512_permutexvar_epi16(load(kPlaces.words), packed), load(kPlaces.bytes));
    const auto index = _mm512_srlv_epi16(pairs, load(kPlaces.shifts));
    _mm512_storeu_si512(out + done, kBits == 6 ? _mm512_permutex2var_epi16(first, index, second)
                                               : _mm512_permutexvar_epi16(_mm512_and_si512(index, mask), first));
  }
  return done;
}
#elif HWY_TARGET != HWY_SCALAR
/// Looks up indices of 2 or 4 bits, 16 bytes of them at a time, and returns how many.
template <int kBits>
HWY_INLINE int64_t shuffle_entries(const uint8_t* indices, int64_t count, const uint16_t* table, uint16_t* out) {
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
  constexpr int64_t kPerVector = 128 / kBits;
  for (int64_t i = 0; i < count / kPerVector; ++i) {
    const auto packed = hn::LoadU(d, indices + 16 * i);
    const auto even = hn::And(packed, hn::Set(d, 15));
    const auto odd = hn::ShiftRight<4>(packed);
    write_nibbles(hn::InterleaveLower(d, even, odd));
    write_nibbles(hn::InterleaveUpper(d, even, odd));
  }
  return count / kPerVector * kPerVector;
}

/// Looks up most of the indices of 2, 4 or 6 bits, and returns how many.
template <int kBits>
HWY_INLINE int64_t look_up_packed(const uint8_t* indices, int64_t count, const uint16_t* table, uint16_t* out) {
  if constexpr (kBits == 6) {
    int64_t done = 0;
    // One load holds eight indices, and a part of the next three.
    for (; done + 11 <= count; done += 8, indices += 6) {
      uint64_t bits = 0;
      std::memcpy(&bits, indices, sizeof bits);
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) out[done + i] = table[(bits >> (6 * i)) & 63U];
    }
    return done;
  } else {
    return shuffle_entries<kBits>(indices, count, table, out);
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
      if (first * kBits % 8 == 0) done = look_up_packed<kBits>(indices + first * kBits / 8, end - first, table, out);
    } else {
      done = look_up_bytes(indices + first, end - first, table, out);
    }
#endif
    look_up_each<kBits>(indices, first + done, end, table, out + done);
    out += end - first;
  }
}

}  // namespace

void look_up_fp16(int bits, const uint8_t* indices, int64_t first, int64_t count, int64_t run, int64_t skipped,
                  const uint16_t* table, uint16_t* out) {
  (bits == 8   ? look_up_runs<8>
   : bits == 6 ? look_up_runs<6>
   : bits == 4 ? look_up_runs<4>
               : look_up_runs<2>)(indices, first, count, run, skipped, table, out);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(dequantize_stored);
HWY_EXPORT(shift_and_scale);
HWY_EXPORT(look_up);
HWY_EXPORT(look_up_fp16);

/// A tensor divided into equal blocks. Here a row is all the elements from the last divided axis on. It is a series of
/// runs, which belong to successive blocks.
class Blocks {
 public:
  /// `counts` starts with the number of blocks along each axis of `shape`.
  Blocks(const Shape& shape, const Shape& counts) : shape_(shape), counts_(counts) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (counts[axis] > 1) axis_ = axis;
    }
    row_ = shape.count(axis_, shape.rank());
    run_ = shape.rank() == 0 ? 1 : row_ / std::max<int64_t>(counts[axis_], 1);
    // If no block spans several rows, the blocks follow each other through the whole tensor.
    if (shape.count(0, axis_) == counts.count(0, axis_)) {
      axis_ = 0;
      row_ = shape.count();
    }
  }

  int64_t run() const { return run_; }

  /// Calls visit(position, count, block, skipped) for pieces of elements [first, first + count) that touch at most
  /// `max_blocks` successive blocks. The first of them is `block`, and `skipped` of its run lie before the piece.
  template <class Visit>
  void for_each_piece(int64_t first, int64_t count, int64_t max_blocks, const Visit& visit) const {
    for (const int64_t end = first + count; first < end;) {
      const int64_t within = axis_ == 0 ? first : first % row_;
      const int64_t skipped = within % run_;
      const int64_t size = std::min({end - first, row_ - within, max_blocks * run_ - skipped});
      visit(first, size, (axis_ == 0 ? 0 : first_block(first / row_)) + within / run_, skipped);
      first += size;
    }
  }

 private:
  int64_t first_block(int64_t row) const {
    int64_t block = 0;
    int64_t stride = counts_[axis_];
    for (int axis = axis_ - 1; axis >= 0; --axis) {
      block += row % shape_[axis] * counts_[axis] / shape_[axis] * stride;
      row /= shape_[axis];
      stride *= counts_[axis];
    }
    return block;
  }

  const Shape& shape_;
  const Shape& counts_;
  int axis_ = 0;  ///< Where a row starts.
  int64_t row_;
  int64_t run_;
};

/// Scales and tables are decoded this many words at a time: the size of the largest table.
constexpr int64_t kSideWords = 256;

void decode_as(bool as_floats, const Constant& constant, int64_t first, int64_t count, Word* out);

void decode_affine(const Constant& constant, const Affine& affine, int64_t first, int64_t count, float* out) {
  const DType dtype = affine.data->dtype;
  const bool is_small = bits_of(dtype) == 4 || dtype == DType::kInt8 || dtype == DType::kUint8;
  const Blocks blocks(constant.shape, affine.scale->shape);
  const Dense* integers = is_small && blocks.run() > 1 ? affine.data->as<Dense>() : nullptr;
  if (integers == nullptr) decode_floats(*affine.data, first, count, out);
  blocks.for_each_piece(first, count, kSideWords, [&](int64_t position, int64_t size, int64_t block, int64_t skipped) {
    const int64_t used = ceil_div(skipped + size, blocks.run());
    float scales[kSideWords];
    float offsets[kSideWords];
    decode_floats(*affine.scale, block, used, scales);
    if (affine.offset) {
      decode_floats(*affine.offset, block, used, offsets);
    } else {
      std::fill_n(offsets, used, 0.0F);
    }
    float* to = out + (position - first);
    if (integers == nullptr)
      return HWY_DYNAMIC_DISPATCH(shift_and_scale)(to, size, blocks.run(), skipped, scales, offsets);
    const auto* bytes = reinterpret_cast<const uint8_t*>(integers->bytes.data());
    HWY_DYNAMIC_DISPATCH(dequantize_stored)(dtype, bytes, position, size, blocks.run(), skipped, scales, offsets, to);
  });
}

/// What is decoded in two steps goes through a buffer of this many elements, which stays in L1.
constexpr int64_t kStagedElements = 2048;

void decode_through_fp16(const Constant& constant, int64_t first, int64_t count, float* out) {
  uint16_t fp16[kStagedElements];
  for (int64_t done = 0; done < count; done += kStagedElements) {
    const int64_t size = std::min(kStagedElements, count - done);
    decode_fp16(constant, first + done, size, fp16);
    widen_to_floats(DType::kFp16, fp16, 0, size, out + done);
  }
}

void decode_scalar_palette(bool as_floats, const Palette& palette, int64_t first, int64_t count, Word* out) {
  decode(*palette.indices, first, count, out);
  const int64_t entries = palette.table->shape[palette.indices->shape.rank()];
  const Blocks blocks(palette.indices->shape, palette.table->shape);
  constexpr int64_t kOverread = 32;
  Word tables[kSideWords + kOverread] = {};
  blocks.for_each_piece(
      first, count, kSideWords / entries, [&](int64_t position, int64_t size, int64_t block, int64_t skipped) {
        decode_as(as_floats, *palette.table, block * entries, ceil_div(skipped + size, blocks.run()) * entries, tables);
        HWY_DYNAMIC_DISPATCH(look_up)(out + (position - first), size, blocks.run(), skipped, tables, entries);
      });
}

void decode_vector_palette(bool as_floats, const Constant& constant, const Palette& palette, int64_t first,
                           int64_t count, Word* out) {
  const Shape& shape = palette.indices->shape;
  const int64_t entries = palette.table->shape[shape.rank()];
  const int64_t length = palette.table->shape.back();
  const int64_t inner = constant.shape.count(palette.vector_axis + 1, shape.rank());
  const auto* table = static_cast<const Word*>(words_of(*palette.table));
  const Blocks blocks(shape, palette.table->shape);
  // A stretch of `inner` results takes the same component of the entries of successive indices.
  for (int64_t position = first, end = first + count; position < end;) {
    const int64_t size = std::min(inner - position % inner, end - position);
    const int64_t component = position / inner % length;
    const int64_t first_index = position / inner / length * inner + position % inner;
    Word* target = out + (position - first);
    decode(*palette.indices, first_index, size, target);
    blocks.for_each_piece(first_index, size, 1, [&](int64_t index, int64_t run, int64_t block, int64_t /*skipped*/) {
      for (Word& word : std::span(target + (index - first_index), run))
        word = table[(block * entries + word) * length + component];
    });
    position += size;
  }
  if (as_floats && !is_float(constant.dtype)) {
    for (Word& word : std::span(out, count)) word = std::bit_cast<Word>(static_cast<float>(static_cast<int32_t>(word)));
  }
}

void decode_picked(bool as_floats, const Picked& picked, int64_t first, int64_t count, Word* out) {
  const std::vector<int64_t>& before = counts_of(*picked.mask).before;
  const int64_t total = picked.mask->shape.count();
  int64_t stretch = std::ranges::upper_bound(before, first) - before.begin() - 1;
  for (int64_t next = before[stretch] - first; next < count; ++stretch) {
    const int64_t begin = stretch * MaskCounts::kStretch;
    const int64_t end = std::min(total, begin + MaskCounts::kStretch);
    Word source[MaskCounts::kStretch];
    decode_as(as_floats, *picked.source, begin, end - begin, source);
    for (int64_t base = begin; base < end; base += 64) {
      for (uint64_t bits = mask_word(*picked.mask, base, end); bits != 0 && next < count; bits &= bits - 1, ++next) {
        if (next >= 0) out[next] = source[base - begin + std::countr_zero(bits)];
      }
    }
  }
}

void decode_sparse(bool as_floats, const Sparse& sparse, int64_t first, int64_t count, Word* out) {
  const int64_t end = first + count;
  if (const auto* picked = sparse.values->as<Picked>(); picked != nullptr && picked->mask == sparse.mask) {
    // Picking and scattering by one mask only clears the elements that it leaves out.
    decode_as(as_floats, *picked->source, first, count, out);
    const std::span<const std::byte> bits = sparse.mask->as<Dense>()->bytes;
    for (int64_t i = first; i < end; ++i) out[i - first] *= std::to_integer<Word>(bits[i / 8] >> (i % 8)) & 1U;
    return;
  }
  const int64_t skipped = count_ones(*sparse.mask, first);
  const int64_t present = count_ones(*sparse.mask, end) - skipped;
  // The values are decoded into the end of `out`, and each then moves toward the front, to its place.
  Word* next = out + count - present;
  decode_as(as_floats, *sparse.values, skipped, present, next);
  std::fill(out, next, 0);
  for_each_one(*sparse.mask, first, end, [&](int64_t position) { out[position - first] = std::exchange(*next++, 0); });
}

void decode_summed(const Summed& sum, int64_t first, int64_t count, float* out) {
  decode_floats(*sum.first, first, count, out);
  const Sparse* sparse = sum.second->as<Sparse>();
  float terms[kStagedElements];
  int64_t skipped = sparse != nullptr ? count_ones(*sparse->mask, first) : 0;
  for (int64_t done = 0; done < count; done += kStagedElements) {
    const int64_t size = std::min(kStagedElements, count - done);
    if (sparse == nullptr) {
      decode_floats(*sum.second, first + done, size, terms);
      std::transform(terms, terms + size, out + done, out + done, std::plus());
      continue;
    }
    uint16_t places[kStagedElements + kSparePlaces];
    const int64_t present = list_ones(*sparse->mask, first + done, size, places);
    decode_floats(*sparse->values, skipped, present, terms);
    for (int64_t i = 0; i < present; ++i) out[done + places[i]] += terms[i];
    skipped += present;
  }
}

void decode_as(bool as_floats, const Constant& constant, int64_t first, int64_t count, Word* out) {
  if (count == 0) return;
  if (const auto* dense = constant.as<Dense>()) {
    if (as_floats) {
      widen_to_floats(constant.dtype, dense->bytes.data(), first, count, reinterpret_cast<float*>(out));
    } else {
      widen(constant.dtype, dense->bytes.data(), first, count, out);
    }
  } else if (const auto* affine = constant.as<Affine>()) {
    decode_affine(constant, *affine, first, count, reinterpret_cast<float*>(out));
  } else if (decodes_to_fp16(constant)) {
    decode_through_fp16(constant, first, count, reinterpret_cast<float*>(out));
  } else if (const auto* palette = constant.as<Palette>()) {
    if (palette->table->shape.back() == 1) {
      decode_scalar_palette(as_floats, *palette, first, count, out);
    } else {
      decode_vector_palette(as_floats, constant, *palette, first, count, out);
    }
  } else if (const auto* sparse = constant.as<Sparse>()) {
    decode_sparse(as_floats, *sparse, first, count, out);
  } else if (const auto* picked = constant.as<Picked>()) {
    decode_picked(as_floats, *picked, first, count, out);
  } else if (const auto* sum = constant.as<Summed>()) {
    decode_summed(*sum, first, count, reinterpret_cast<float*>(out));
  } else {
    fail("expected numbers, found a string");
  }
}

struct Widened {
  Buffer words;
};

}  // namespace

void decode(const Constant& constant, int64_t first, int64_t count, void* words) {
  decode_as(false, constant, first, count, static_cast<Word*>(words));
}

void decode_floats(const Constant& constant, int64_t first, int64_t count, float* out) {
  decode_as(true, constant, first, count, reinterpret_cast<Word*>(out));
}

bool is_stored_as_words(const Constant& constant) {
  return constant.as<Dense>() != nullptr && bits_of(constant.dtype) == 32;
}

const void* words_of(const Constant& constant) {
  if (is_stored_as_words(constant)) return constant.as<Dense>()->bytes.data();
  const auto widen_all = [&] {
    Widened result{Buffer(checked_mul(constant.shape.count(), sizeof(Word)))};
    decode(constant, 0, constant.shape.count(), result.words.data());
    return result;
  };
  return constant.derived.get<Widened>(widen_all).words.data();
}

bool decodes_to_fp16(const Constant& constant) {
  const Palette* palette = constant.as<Palette>();
  if (palette == nullptr || palette->indices->as<Dense>() == nullptr || palette->table->as<Dense>() == nullptr)
    return false;
  const int bits = bits_of(palette->indices->dtype);
  return palette->table->dtype == DType::kFp16 && palette->table->shape.back() == 1 &&
         (bits == 2 || bits == 4 || bits == 6 || bits == 8);
}

void decode_fp16(const Constant& constant, int64_t first, int64_t count, uint16_t* out) {
  const Palette& palette = *constant.as<Palette>();
  const int bits = bits_of(palette.indices->dtype);
  const auto* indices = reinterpret_cast<const uint8_t*>(palette.indices->as<Dense>()->bytes.data());
  const auto* tables = reinterpret_cast<const uint16_t*>(palette.table->as<Dense>()->bytes.data());
  const Blocks blocks(palette.indices->shape, palette.table->shape);
  blocks.for_each_piece(first, count, count, [&](int64_t position, int64_t size, int64_t block, int64_t skipped) {
    HWY_DYNAMIC_DISPATCH(look_up_fp16)(bits, indices, position, size, blocks.run(), skipped, tables + (block << bits),
                                       out + (position - first));
  });
}

}  // namespace milrun::kernels
#endif
