#include "kernels/decode.h"

#include <algorithm>
#include <bit>

#include "core/buffer.h"
#include "kernels/blocks.h"
#include "kernels/convert.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/decode.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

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

/// Replaces each index by its entry, with the next table for each run. Two vectors can be read at each table.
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

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(shift_and_scale);
HWY_EXPORT(look_up);

/// Scales and tables are decoded this many words at a time: the size of the largest table.
constexpr int64_t kSideWords = 256;

void decode_as(bool as_floats, const Constant& constant, int64_t first, int64_t count, Word* out);

void decode_affine(const Constant& constant, const Affine& affine, int64_t first, int64_t count, float* out) {
  decode_floats(*affine.data, first, count, out);
  const Blocks blocks(constant.shape, affine.scale->shape);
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
    HWY_DYNAMIC_DISPATCH(shift_and_scale)(out + (position - first), size, blocks.run(), skipped, scales, offsets);
  });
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
  // The values wait at the end of `out`, and each moves forward to its place.
  Word* next = out + count - present;
  decode_as(as_floats, *sparse.values, skipped, present, next);
  std::fill(out, next, 0);
  for_each_one(*sparse.mask, first, end, [&](int64_t position) { out[position - first] = std::exchange(*next++, 0); });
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

}  // namespace milrun::kernels
#endif
