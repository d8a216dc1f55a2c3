// A window is reduced in two passes: down the columns into a padded row, and then along that row.
#include "kernels/pool.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/stop_check.h"
#include "core/thread_pool.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The late layers of an image model have rows too short for wider vectors.
using PoolTag = hn::CappedTag<float, 8>;
constexpr int64_t kPoolLanes = hn::MaxLanes(PoolTag());

/// From this window on, even one row can take long.
constexpr int64_t kWideWindow = 256;

template <Pooling kPooling>
struct Reducer {
  static constexpr float kNeutral = kPooling == Pooling::kMax ? -std::numeric_limits<float>::infinity() : 0.0F;

  template <class D>
  static HWY_INLINE hn::Vec<D> merge(D d, hn::Vec<D> a, hn::Vec<D> b) {
    if constexpr (kPooling == Pooling::kMax) {
      // A lane of all ones is a NaN.
      return hn::Or(hn::Max(a, b), hn::VecFromMask(d, hn::Or(hn::IsNaN(a), hn::IsNaN(b))));
    } else {
      return hn::Add(a, b);
    }
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const float* from) {
    const auto value = hn::LoadU(d, from);
    return kPooling == Pooling::kL2 ? hn::Mul(value, value) : value;
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> finish(D d, hn::Vec<D> total, const float* column_divisors, float row_divisor) {
    if constexpr (kPooling == Pooling::kMax) return total;
    if constexpr (kPooling == Pooling::kL2) return hn::Sqrt(total);
    return hn::Div(total, hn::Mul(hn::LoadU(d, column_divisors), hn::Set(d, row_divisor)));
  }

  /// Reduces `count` rows in each of `depth` planes to one. Its last vector overlaps the one before.
  template <class D>
  static HWY_INLINE void down_rows(D d, const float* from, int64_t count, int64_t depth, int64_t plane, int64_t width,
                                   float* to) {
    const int64_t last = width - hn::Lanes(d);
    for (int64_t j = 0;; j = std::min<int64_t>(j + hn::Lanes(d), last)) {
      auto total = load(d, from + j);
#pragma GCC unroll 2
      for (int64_t y = 1; y < count; ++y) total = merge(d, total, load(d, from + y * width + j));
      for (int64_t z = 1; z < depth; ++z) {
        for (int64_t y = 0; y < count; ++y) total = merge(d, total, load(d, from + z * plane + y * width + j));
      }
      hn::StoreU(total, d, to + j);
      if (j == last) return;
    }
  }

  /// Here and in `along_padded`, windows of 2 and 3 get loops of their own, which take a fifth less time.
  static HWY_INLINE void down(const float* from, int64_t height, int64_t depth, int64_t plane, int64_t width,
                              float* to) {
    const PoolTag d;
    if (depth == 0 || height == 0 || width == 0) {
      std::fill_n(to, width, kNeutral);
    } else if (width < kPoolLanes) {
      down_rows(hn::CappedTag<float, 1>(), from, height, depth, plane, width, to);
    } else if (depth == 1 && height == 3) {
      down_rows(d, from, 3, 1, 0, width, to);
    } else if (depth == 1 && height == 2) {
      down_rows(d, from, 2, 1, 0, width, to);
    } else {
      down_rows(d, from, height, depth, plane, width, to);
    }
  }

  static HWY_INLINE hn::Vec<PoolTag> load_every(int64_t stride, const float* from) {
    const PoolTag d;
#if HWY_TARGET != HWY_SCALAR
    if (stride == 2) return hn::ConcatEven(d, hn::LoadU(d, from + kPoolLanes), hn::LoadU(d, from));
#endif
    (void)stride;
    return hn::LoadU(d, from);
  }

  /// A window in each lane. `row` starts with its pad, and `to` has room for a vector.
  template <int kStride>
  static HWY_INLINE void along_lanes(const float* row, int64_t window, int64_t output, const float* divisors,
                                     float row_divisor, float* to) {
    const PoolTag d;
    const int64_t last = std::max<int64_t>(output - kPoolLanes, 0);
    for (int64_t j = 0;; j = std::min(j + kPoolLanes, last)) {
      if (window >= kWideWindow) StopCheck::poll();
      const float* from = row + j * kStride;
      auto total = load_every(kStride, from);
#pragma GCC unroll 2
      for (int64_t k = 1; k < window; ++k) total = merge(d, total, load_every(kStride, from + k));
      hn::StoreU(finish(d, total, divisors + j, row_divisor), d, to + j);
      if (j == last) return;
    }
  }

  static HWY_INLINE void along_padded(const float* row, const PoolAxis& axis, const float* divisors, float row_divisor,
                                      float* out) {
    float short_row[kPoolLanes];
    float* to = axis.output < kPoolLanes ? short_row : out;
    if (axis.stride == 1) {
      along_lanes<1>(row, axis.window, axis.output, divisors, row_divisor, to);
    } else if (axis.window == 3) {
      along_lanes<2>(row, 3, axis.output, divisors, row_divisor, to);
    } else if (axis.window == 2) {
      along_lanes<2>(row, 2, axis.output, divisors, row_divisor, to);
    } else {
      along_lanes<2>(row, axis.window, axis.output, divisors, row_divisor, to);
    }
    if (to != out) std::copy_n(short_row, axis.output, out);
  }

  /// One window at a time.
  static void along(const float* row, const PoolAxis& axis, const float* divisors, float row_divisor, float* to) {
    const PoolTag d;
    const hn::CappedTag<float, 1> one;
    for (int64_t j = 0; j < axis.output; ++j) {
      if (axis.window >= kWideWindow) StopCheck::poll();
      const PoolCover cover(axis, j, kPooling);
      const float* from = row + cover.first;
      auto total = hn::Set(one, kNeutral);
      int64_t k = 0;
      if (cover.count >= 2 * kPoolLanes) {
        auto totals = hn::Set(d, kNeutral);
        for (; k + kPoolLanes <= cover.count; k += kPoolLanes) totals = merge(d, totals, hn::LoadU(d, from + k));
        float lanes[kPoolLanes];
        hn::StoreU(totals, d, lanes);
        for (const float lane : lanes) total = merge(one, total, hn::Set(one, lane));
      }
      for (; k < cover.count; ++k) total = merge(one, total, hn::LoadU(one, from + k));
      hn::StoreU(finish(one, total, divisors + j, row_divisor), one, to + j);
    }
  }

  static void rows(Pooling pooling, const std::array<PoolAxis, 3>& axes, const float* x, int64_t begin, int64_t end,
                   float* out) {
    // Reading a row soon after it was written stalls, so the passes take a band of rows in turn.
    constexpr int64_t kMaxBand = 16;
    constexpr int64_t kBandWords = 4096;
    const auto& [deep, tall, wide] = axes;
    const bool is_padded = wide.stride <= 2 && wide.output > 1 && wide.window <= 2 * wide.input + kPoolLanes;
    const int64_t before = is_padded ? wide.before : 0;
    const int64_t reach = is_padded ? (wide.output + kPoolLanes) * wide.stride + wide.window : 0;
    const int64_t pitch = round_up(std::max(before + wide.input, reach) + 1, kPoolLanes);
    const int64_t band = std::clamp<int64_t>(kBandWords / pitch, 1, kMaxBand);
    thread_local Buffer scratch;
    auto* reduced_rows = scratch.reserve_for<float>(band * pitch + wide.output + kPoolLanes);
    std::fill_n(reduced_rows, band * pitch, kNeutral);
    float* divisors = reduced_rows + band * pitch;
    for (int64_t j = 0; j < wide.output + kPoolLanes; ++j) divisors[j] = PoolCover(wide, j, pooling).divisor;

    const int64_t plane = tall.input * wide.input;
    int64_t y = begin % tall.output;
    int64_t z = begin / tall.output % deep.output;
    const float* volume = x + begin / tall.output / deep.output * deep.input * plane;
    PoolCover planes(deep, z, pooling);
    for (int64_t first = begin; first < end; first += band) {
      if (tall.window >= kWideWindow / deep.window) StopCheck::poll();
      const int64_t count = std::min(band, end - first);
      float row_divisors[kMaxBand];
      for (int64_t i = 0; i < count; ++i) {
        const PoolCover cover(tall, y, pooling);
        row_divisors[i] = planes.divisor * cover.divisor;
        const float* from = volume + planes.first * plane + cover.first * wide.input;
        down(from, cover.count, planes.count, plane, wide.input, reduced_rows + i * pitch + before);
        if (++y < tall.output) continue;
        y = 0;
        z = z + 1 == deep.output ? 0 : z + 1;
        if (z == 0) volume += deep.input * plane;
        planes = PoolCover(deep, z, pooling);
      }
      for (int64_t i = 0; i < count; ++i) {
        float* to = out + (first + i) * wide.output;
        if (is_padded) {
          along_padded(reduced_rows + i * pitch, wide, divisors, row_divisors[i], to);
        } else {
          along(reduced_rows + i * pitch, wide, divisors, row_divisors[i], to);
        }
      }
    }
  }
};

void pool_rows(Pooling pooling, const std::array<PoolAxis, 3>& axes, const float* x, int64_t begin, int64_t end,
               float* out) {
  if (pooling == Pooling::kMax) return Reducer<Pooling::kMax>::rows(pooling, axes, x, begin, end, out);
  if (pooling == Pooling::kL2) return Reducer<Pooling::kL2>::rows(pooling, axes, x, begin, end, out);
  Reducer<Pooling::kAverage>::rows(pooling, axes, x, begin, end, out);
}

}  // namespace
}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(pool_rows);

bool is_one_window(const PoolAxis& axis) { return axis.output == 1 && axis.window == axis.input && axis.before == 0; }

}  // namespace

void pool(const Context& context, Pooling pooling, std::array<PoolAxis, 3> axes, int64_t volumes, const float* x,
          float* out) {
  auto& [deep, tall, wide] = axes;
  if (wide.output == 0) return;
  // Axes that one window covers whole make one long row.
  for (int i = 0; i < 2 && is_one_window(tall) && is_one_window(wide); ++i) {
    wide.window = wide.input *= tall.input;
    tall = std::exchange(deep, {});
  }
  const int64_t row_work =
      wide.input * std::min(tall.window, tall.input) * std::min(deep.window, deep.input) + wide.output;
  const auto kernel = HWY_DYNAMIC_DISPATCH(pool_rows);
  parallel_ranges(context.threads, volumes * deep.output * tall.output, ceil_div(2 * kStreamGrain, row_work),
                  [&](int64_t begin, int64_t end) { kernel(pooling, axes, x, begin, end, out); });
}

}  // namespace milrun::kernels
#endif
