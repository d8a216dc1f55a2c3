// Rows of the input are stretched to the new width, and then pairs of them are blended.
#include "kernels/resize.h"

#include <algorithm>
#include <utility>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"
#include "kernels/targets.h"

#ifndef MILRUN_KERNELS_RESIZE_TAPS
#define MILRUN_KERNELS_RESIZE_TAPS
namespace milrun::kernels {
namespace {

/// The small images that get enlarged have rows too short for wider vectors.
constexpr int64_t kMaxLanes = 8;

/// Element i of the result lies `fractions[i]` past element `indices[i]` of the input.
struct Taps {
  Taps(const ResizeAxis& axis, Buffer& storage)
      : input(axis.input),
        output(axis.output),
        indices(storage.reserve_for<int32_t>(2 * output)),
        fractions(reinterpret_cast<float*>(indices + output)) {
    for (int64_t i = 0; i < output; ++i) {
      const double position = axis.position(i);
      indices[i] = static_cast<int32_t>(position);
      fractions[i] = static_cast<float>(position - indices[i]);
      blends = blends || fractions[i] != 0;
      doubles = doubles && !blends && indices[i] == i / 2;
    }
  }

  int64_t input;
  int64_t output;
  int32_t* indices;
  float* fractions;
  bool blends = false;
  bool doubles = output == 2 * input;  ///< Whether it repeats each element once.
};

}  // namespace
}  // namespace milrun::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resize.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using RowTag = hn::CappedTag<float, kMaxLanes>;
constexpr int64_t kRowLanes = hn::MaxLanes(RowTag());

template <class D>
HWY_INLINE hn::Vec<D> blend(D d, hn::Vec<D> low, hn::Vec<D> high, hn::Vec<D> fraction) {
  return hn::MulAdd(high, fraction, hn::Mul(low, hn::Sub(hn::Set(d, 1), fraction)));
}

/// Whether each vector of the result can be shuffled from one vector of the input and the one an element further on.
bool fits_shuffles(const Taps& taps) {
  if (kRowLanes == 1 || taps.input <= kRowLanes || taps.output < kRowLanes) return false;
  for (int64_t j = 0; j + kRowLanes <= taps.output; ++j) {
    if (taps.indices[j + kRowLanes - 1] - taps.indices[j] >= kRowLanes) return false;
  }
  return true;
}

HWY_INLINE void stretch(const float* from, const Taps& taps, bool shuffles, float* to) {
  const int32_t* indices = taps.indices;
  const float* fractions = taps.fractions;
  const int64_t output = taps.output;
  const bool blends = taps.blends;
  if (!shuffles) {
    for (int64_t j = 0; j < output; ++j) {
      const float* low = from + indices[j];
      to[j] = fractions[j] == 0 ? low[0] : low[0] * (1 - fractions[j]) + low[1] * fractions[j];
    }
    return;
  }
  const RowTag d;
  const hn::RebindToSigned<RowTag> di;
  const auto last_base = static_cast<int32_t>(taps.input - kRowLanes);
  for (int64_t column = 0; column < output; column += kRowLanes) {
    const int64_t j = std::min(column, output - kRowLanes);
    const auto index = hn::LoadU(di, indices + j);
    const int32_t base = std::min(indices[j], last_base);
    auto value =
        hn::TableLookupLanes(hn::LoadU(d, from + base), hn::IndicesFromVec(d, hn::Sub(index, hn::Set(di, base))));
    if (blends) {
      // The last element of the row has no neighbour, and needs none.
      const int32_t next = std::min(base + 1, last_base);
      const auto lane = hn::Min(hn::Sub(index, hn::Set(di, next - 1)), hn::Set(di, kRowLanes - 1));
      const auto high = hn::TableLookupLanes(hn::LoadU(d, from + next), hn::IndicesFromVec(d, lane));
      const auto fraction = hn::LoadU(d, fractions + j);
      value = hn::IfThenElse(hn::Eq(fraction, hn::Zero(d)), value, blend(d, value, high, fraction));
    }
    hn::StoreU(value, d, to + j);
  }
}

template <class D>
HWY_INLINE void blend_rows(D d, const float* low, const float* high, float fraction, int64_t count, float* to) {
  const int64_t lanes = hn::Lanes(d);
  for (int64_t column = 0; column < count; column += lanes) {
    const int64_t j = std::min(column, count - lanes);
    hn::StoreU(blend(d, hn::LoadU(d, low + j), hn::LoadU(d, high + j), hn::Set(d, fraction)), d, to + j);
  }
}

/// Makes two rows of the result, each twice as wide, from each of `count` rows of at least a vector. This most common
/// upsampling then takes under 60% of the time that `resize_rows` would.
void double_rows(const float* from, int64_t count, int64_t width, float* to) {
  const RowTag d;
  const hn::RebindToSigned<RowTag> di;
  const auto first_half = hn::IndicesFromVec(d, hn::ShiftRight<1>(hn::Iota(di, 0)));
  const auto second_half = hn::IndicesFromVec(d, hn::ShiftRight<1>(hn::Iota(di, kRowLanes)));
  for (int64_t row = 0; row < 2 * count; ++row, to += 2 * width) {
    const float* source = from + row / 2 * width;
    for (int64_t j = 0;; j = std::min(j + kRowLanes, width - kRowLanes)) {
      const auto values = hn::LoadU(d, source + j);
      hn::StoreU(hn::TableLookupLanes(values, first_half), d, to + 2 * j);
      hn::StoreU(hn::TableLookupLanes(values, second_half), d, to + 2 * j + kRowLanes);
      if (j == width - kRowLanes) break;
    }
  }
}

void resize_rows(const Taps& rows, const Taps& columns, const float* x, int64_t begin, int64_t end, float* out) {
  const bool shuffles = fits_shuffles(columns);
  const int64_t width = columns.output;
  thread_local Buffer scratch;
  auto* stretched = scratch.reserve_for<float>(2 * width);
  int64_t held[2] = {-1, -1};
  int64_t first_row = begin / rows.output * rows.input;
  int64_t y = begin % rows.output;
  for (float* to = out + begin * width; to != out + end * width; to += width) {
    const int64_t low = first_row + rows.indices[y];
    if (rows.fractions[y] == 0) {
      stretch(x + low * columns.input, columns, shuffles, to);
    } else {
      for (int64_t row = low; row < low + 2; ++row) {
        if (std::exchange(held[row % 2], row) != row)
          stretch(x + row * columns.input, columns, shuffles, stretched + row % 2 * width);
      }
      const float* above = stretched + low % 2 * width;
      const float* below = stretched + (low + 1) % 2 * width;
      if (width >= kRowLanes) {
        blend_rows(RowTag(), above, below, rows.fractions[y], width, to);
      } else {
        blend_rows(hn::CappedTag<float, 1>(), above, below, rows.fractions[y], width, to);
      }
    }
    if (++y == rows.output) {
      y = 0;
      first_row += rows.input;
    }
  }
}

}  // namespace
}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(double_rows);
HWY_EXPORT(resize_rows);

void resize(const Context& context, const ResizeAxis& rows, const ResizeAxis& columns, int64_t planes, const float* x,
            float* out) {
  if (columns.output == 0) return;
  thread_local Buffer row_storage;
  thread_local Buffer column_storage;
  const Taps row_taps(rows, row_storage);
  const Taps column_taps(columns, column_storage);
  if (row_taps.doubles && column_taps.doubles && columns.input >= kMaxLanes) {
    const int64_t width = columns.input;
    parallel_ranges(context.threads, planes * rows.input, ceil_div(kStreamGrain, 4 * width),
                    [&](int64_t begin, int64_t end) {
                      HWY_DYNAMIC_DISPATCH(double_rows)(x + begin * width, end - begin, width, out + 4 * begin * width);
                    });
    return;
  }
  const auto kernel = HWY_DYNAMIC_DISPATCH(resize_rows);
  parallel_ranges(context.threads, planes * rows.output, ceil_div(kStreamGrain, columns.output),
                  [&](int64_t begin, int64_t end) { kernel(row_taps, column_taps, x, begin, end, out); });
}

}  // namespace milrun::kernels
#endif
