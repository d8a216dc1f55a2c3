#include "kernels/conv/im2col.h"

#include <algorithm>
#include <numeric>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/im2col.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <int kStride, class D>
HWY_INLINE void gather_vectors(D d, const float* from, int64_t from_stride, int64_t rows, int64_t count, float* to,
                               int64_t to_stride) {
  const int64_t lanes = hn::Lanes(d);
  const auto load = [&](const float* at) HWY_ATTR {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (kStride == 2) {
      // The second load ends on the last element that is wanted, which may be the last there is.
      const auto high = hn::LoadU(d, at + lanes - 1);
      return hn::ConcatEven(d, hn::DupOdd(high), hn::LoadU(d, at));
    }
#endif
    return hn::LoadU(d, at);
  };
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    for (int64_t i = 0; i + lanes < count; i += lanes) hn::StoreU(load(from + i * kStride), d, to + i);
    hn::StoreU(load(from + (count - lanes) * kStride), d, to + count - lanes);
  }
}

/// to[row * to_stride + i] = from[row * from_stride + i * stride]
void gather_rows(const float* from, int64_t from_stride, int64_t stride, int64_t rows, int64_t count, float* to,
                 int64_t to_stride) {
  const auto gathers = [&](auto d) HWY_ATTR {
    if (stride > 2 || count < static_cast<int64_t>(hn::Lanes(d))) return false;
    (stride == 1 ? gather_vectors<1, decltype(d)> : gather_vectors<2, decltype(d)>)(d, from, from_stride, rows, count,
                                                                                    to, to_stride);
    return true;
  };
  if (gathers(hn::ScalableTag<float>()) || gathers(hn::CappedTag<float, 8>()) || gathers(hn::CappedTag<float, 4>()))
    return;
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t row = 0; row < rows; ++row) to[row * to_stride + i] = from[row * from_stride + i * stride];
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(gather_rows);

struct Inside {
  int64_t begin;
  int64_t end;
};

/// Those i below `length` for which first + i * stride is an input, and not a part of the pad.
Inside inside(const ConvAxis& axis, int64_t first, int64_t length) {
  const auto count_before = [&](int64_t position) {
    const int64_t distance = position - first;
    if (distance <= 0) return int64_t{0};
    return std::min(length, axis.stride == 1   ? distance
                            : axis.stride == 2 ? (distance + 1) / 2
                                               : ceil_div(distance, axis.stride));
  };
  return {count_before(0), count_before(axis.input)};
}

}  // namespace

AxisCopies::AxisCopies(const ConvAxis& axis, int64_t outputs, bool may_share) : copy_of(axis.taps), shift(axis.taps) {
  const int64_t phases = std::min(axis.taps, axis.stride / std::gcd(axis.stride, axis.dilation));
  const int64_t reach = (axis.taps - 1) * axis.dilation / axis.stride;
  const bool shares = may_share && phases * (outputs + reach) < axis.taps * outputs;
  length = shares ? outputs + reach : outputs;
  starts.resize(shares ? phases : axis.taps);
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t offset = tap * axis.dilation;
    copy_of[tap] = shares ? tap % phases : tap;
    shift[tap] = shares ? offset / axis.stride : 0;
    starts[copy_of[tap]] = offset - shift[tap] * axis.stride - axis.pad;
  }
}

Im2col::Im2col(const Convolution& conv, int64_t rows, int64_t columns, bool columns_may_share)
    : conv_(conv), y_(conv.axes[1], rows, true), x_(conv.axes[2], columns, columns_may_share) {}

std::vector<int64_t> Im2col::tap_offsets(int64_t channels) const {
  const int64_t plane = y_.length * x_.length;
  const int64_t slab_size = y_.size() * x_.size();
  const int64_t slab_taps = std::ssize(y_.shift) * std::ssize(x_.shift);
  std::vector<int64_t> offsets(channels * conv_.taps());
  int64_t tap = 0;
  for (size_t y = 0; y < y_.shift.size() && channels > 0; ++y) {
    for (size_t x = 0; x < x_.shift.size(); ++x) {
      offsets[tap++] =
          (y_.copy_of[y] * std::ssize(x_.starts) + x_.copy_of[x]) * plane + y_.shift[y] * x_.length + x_.shift[x];
    }
  }
  for (; tap < std::ssize(offsets); ++tap) offsets[tap] = offsets[tap - slab_taps] + slab_size;
  return offsets;
}

void Im2col::fill(const float* channel, int64_t z, int64_t y, int64_t x, float* out) const {
  const auto& [depth, height, width] = conv_.axes;
  const auto gather = HWY_DYNAMIC_DISPATCH(gather_rows);
  const int64_t length = x_.length;
  for (int64_t tap = 0; tap < depth.taps; ++tap) {
    const int64_t slab = z * depth.stride + tap * depth.dilation - depth.pad;
    for (const int64_t y_start : y_.starts) {
      const int64_t top = y * height.stride + y_start;
      const Inside rows = slab >= 0 && slab < depth.input ? inside(height, top, y_.length) : Inside{0, 0};
      for (const int64_t x_start : x_.starts) {
        const int64_t left = x * width.stride + x_start;
        const Inside columns = inside(width, left, length);
        float* first = out + rows.begin * length;
        float* last = out + rows.end * length;
        if (rows.begin > 0) std::fill(out, first, 0.0F);
        out += y_.length * length;
        if (last != out) std::fill(last, out, 0.0F);
        for (int64_t i = columns.begin == 0 ? columns.end : 0; i < length;
             i = i + 1 == columns.begin ? columns.end : i + 1) {
          for (int64_t row = 0; row < rows.end - rows.begin; ++row) first[row * length + i] = 0;
        }
        if (first == last || columns.begin == columns.end) continue;
        const float* from = channel + (slab * height.input + top + rows.begin * height.stride) * width.input + left +
                            columns.begin * width.stride;
        gather(from, height.stride * width.input, width.stride, rows.end - rows.begin, columns.end - columns.begin,
               first + columns.begin, length);
      }
    }
  }
}

}  // namespace milrun::kernels
#endif
