#include "kernels/nhwc/winograd_transforms.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nhwc/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using PointTag = hn::ScalableTag<float>;
using Point = hn::Vec<PointTag>;
constexpr int64_t kPointLanes = hn::MaxLanes(PointTag());

/// a + factor * b
HWY_INLINE Point plus(Point a, float factor, Point b) { return hn::MulAdd(hn::Set(PointTag(), factor), b, a); }
HWY_INLINE Point times(float factor, Point a) { return hn::Mul(hn::Set(PointTag(), factor), a); }

/// The transforms along one axis. They evaluate a polynomial at 0, 1 and -1, and at infinity.
struct TwoOutputs {
  static constexpr int kSize = 2;

  static HWY_INLINE void input(const Point* x, Point* v) {
    v[0] = hn::Sub(x[0], x[2]);
    v[1] = hn::Add(x[1], x[2]);
    v[2] = hn::Sub(x[2], x[1]);
    v[3] = hn::Sub(x[1], x[3]);
  }
  static HWY_INLINE void filter(const Point* g, Point* u) {
    const Point ends = hn::Add(g[0], g[2]);
    u[0] = g[0];
    u[1] = times(0.5F, hn::Add(ends, g[1]));
    u[2] = times(0.5F, hn::Sub(ends, g[1]));
    u[3] = g[2];
  }
  static HWY_INLINE void output(const Point* m, Point* y) {
    y[0] = hn::Add(hn::Add(m[0], m[1]), m[2]);
    y[1] = hn::Sub(hn::Sub(m[1], m[2]), m[3]);
  }
};

/// Also at 2 and -2.
struct FourOutputs {
  static constexpr int kSize = 4;

  static HWY_INLINE void input(const Point* x, Point* v) {
    const Point even_at_one = plus(x[4], -4, x[2]);
    const Point odd_at_one = plus(x[3], -4, x[1]);
    const Point even_at_two = hn::Sub(x[4], x[2]);
    const Point odd_at_two = hn::Sub(x[3], x[1]);
    v[0] = plus(even_at_two, 4, hn::Sub(x[0], x[2]));
    v[1] = hn::Add(even_at_one, odd_at_one);
    v[2] = hn::Sub(even_at_one, odd_at_one);
    v[3] = plus(even_at_two, 2, odd_at_two);
    v[4] = plus(even_at_two, -2, odd_at_two);
    v[5] = plus(hn::Sub(x[5], x[3]), -4, odd_at_two);
  }
  static HWY_INLINE void filter(const Point* g, Point* u) {
    const Point ends_at_one = hn::Add(g[0], g[2]);
    const Point ends_at_two = plus(g[0], 4, g[2]);
    u[0] = times(0.25F, g[0]);
    u[1] = times(-1.0F / 6, hn::Add(ends_at_one, g[1]));
    u[2] = times(-1.0F / 6, hn::Sub(ends_at_one, g[1]));
    u[3] = times(1.0F / 24, plus(ends_at_two, 2, g[1]));
    u[4] = times(1.0F / 24, plus(ends_at_two, -2, g[1]));
    u[5] = g[2];
  }
  static HWY_INLINE void output(const Point* m, Point* y) {
    const Point even_at_one = hn::Add(m[1], m[2]);
    const Point odd_at_one = hn::Sub(m[1], m[2]);
    const Point even_at_two = hn::Add(m[3], m[4]);
    const Point odd_at_two = hn::Sub(m[3], m[4]);
    y[0] = hn::Add(hn::Add(m[0], even_at_one), even_at_two);
    y[1] = plus(odd_at_one, 2, odd_at_two);
    y[2] = plus(even_at_one, 4, even_at_two);
    y[3] = hn::Add(plus(odd_at_one, 8, odd_at_two), m[5]);
  }
};

/// Applies a transform of kIn values to kOut along both axes.
template <int kIn, int kOut, void kTransform(const Point*, Point*), class Load, class Store>
HWY_INLINE void transform_tile(const Load& load, const Store& store) {
  Point columns[kOut][kIn];
#pragma GCC unroll 6
  for (int y = 0; y < kIn; ++y) {
    Point row[kIn];
    Point result[kOut];
#pragma GCC unroll 6
    for (int x = 0; x < kIn; ++x) row[x] = load(y * kIn + x);
    kTransform(row, result);
#pragma GCC unroll 6
    for (int x = 0; x < kOut; ++x) columns[x][y] = result[x];
  }
#pragma GCC unroll 6
  for (int x = 0; x < kOut; ++x) {
    Point result[kOut];
    kTransform(columns[x], result);
#pragma GCC unroll 6
    for (int y = 0; y < kOut; ++y) store(y * kOut + x, result[y]);
  }
}

#undef MILRUN_POINT
#define MILRUN_POINT HWY_ATTR __attribute__((always_inline))

// There are at least a vector's worth of channels, and the last vector overlaps the one before it.

template <class Form>
void tile_to_points(const float* const* inputs, const float* factors, int64_t channels, float* points, int64_t stride) {
  const PointTag d;
  constexpr int kSide = Form::kSize + 2;
  for (int64_t c = 0;; c = std::min(c + kPointLanes, channels - kPointLanes)) {
    const bool has_factors = Form::kSize == 2 && factors != nullptr;
    const Point factor = has_factors ? hn::LoadU(d, factors + c) : hn::Set(d, 1.0F);
    transform_tile<kSide, kSide, Form::input>([&](int i) MILRUN_POINT { return hn::LoadU(d, inputs[i] + c); },
                                              [&](int i, Point value) MILRUN_POINT {
                                                hn::StoreU(Form::kSize == 2 ? hn::Mul(value, factor) : value, d,
                                                           points + i * stride + c);
                                              });
    if (c == channels - kPointLanes) return;
  }
}

template <class Form>
void filter_to_points(const float* taps, const float* factors, int64_t channels, float* points, int64_t stride) {
  const PointTag d;
  for (int64_t c = 0;; c = std::min(c + kPointLanes, channels - kPointLanes)) {
    const Point factor = factors != nullptr ? hn::LoadU(d, factors + c) : hn::Set(d, 1.0F);
    transform_tile<3, Form::kSize + 2, Form::filter>(
        [&](int i) MILRUN_POINT { return hn::Mul(hn::LoadU(d, taps + i * channels + c), factor); },
        [&](int i, Point value) MILRUN_POINT { hn::StoreU(value, d, points + i * stride + c); });
    if (c == channels - kPointLanes) return;
  }
}

/// Whether every channel of an output is nearer to its bias than `limit`.
HWY_INLINE bool is_faint(const float* output, const float* bias, int64_t channels, Point limit) {
  for (int64_t c = 0; c < channels; c += kPointLanes) {
    const FirstLanes lanes(channels - c);
    if (!hn::AllTrue(PointTag(), hn::Lt(hn::AbsDiff(lanes.load(output + c), lanes.load(bias + c)), limit)))
      return false;
  }
  return true;
}

/// The sums have room for whole vectors, so this takes any number of channels.
template <class Form>
TileReport points_to_outputs(const float* sums, int64_t stride, const float* bias, int64_t channels,
                             float* const* outputs) {
  const PointTag d;
  Point zeros = hn::Zero(d);
  Point largest = hn::Zero(d);
  for (int64_t c = 0; c < channels; c += kPointLanes) {
    const FirstLanes lanes(channels - c);
    const Point shift = lanes.load(bias + c);
    Point total = hn::Zero(d);
    transform_tile<Form::kSize + 2, Form::kSize, Form::output>(
        [&](int i) MILRUN_POINT {
          // Every output has the point at (1, 1) once.
          const Point sum = hn::LoadU(d, sums + i * stride + c);
          return i == Form::kSize + 3 ? hn::Add(sum, shift) : sum;
        },
        [&](int i, Point value) MILRUN_POINT {
          // Every point is in a corner.
          constexpr int kLast = Form::kSize - 1;
          if (i / Form::kSize % kLast == 0 && i % Form::kSize % kLast == 0)
            total = hn::Add(total, hn::AbsDiff(value, shift));
          lanes.store(value, outputs[i] + c);
        });
    total = hn::IfThenElseZero(hn::FirstN(d, std::min(channels - c, kPointLanes)), total);
    zeros = hn::MulAdd(total, hn::Zero(d), zeros);
    largest = hn::Max(largest, total);
  }
  TileReport report{.is_finite = hn::AllFalse(d, hn::IsNaN(zeros))};
  if constexpr (Form::kSize > 2) {
    const Point limit = times(1.0F / 1024, hn::MaxOfLanes(d, largest));
#pragma GCC unroll 16
    for (int i = 0; i < Form::kSize * Form::kSize; ++i) {
      if (HWY_UNLIKELY(is_faint(outputs[i], bias, channels, limit))) report.faint_outputs |= 1U << i;
    }
  }
  return report;
}

template <class Form>
constexpr WinogradTransforms kTransforms = {Form::kSize, &tile_to_points<Form>, &points_to_outputs<Form>,
                                            &filter_to_points<Form>};

}  // namespace

WinogradTransforms target_transforms(int size) {
  return size == 2 ? kTransforms<TwoOutputs> : kTransforms<FourOutputs>;
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(target_transforms);

WinogradTransforms winograd_transforms(int size) { return HWY_DYNAMIC_DISPATCH(target_transforms)(size); }

}  // namespace milrun::kernels
#endif
