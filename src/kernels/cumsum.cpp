#include "kernels/reduce.h"

#include <algorithm>
#include <array>

#include "core/stop_check.h"
#include "core/thread_pool.h"

namespace milrun::kernels {
namespace {

/// The slices that are summed side by side: a cache line of each row.
constexpr int64_t kWidth = 16;

template <class T, class Total>
void sum_strip(const T* x, int64_t length, int64_t stride, int64_t width, bool exclusive, T* out) {
  if (width == 1) {
    Total total = 0;
    for (int64_t i = 0; i < length; ++i) {
      out[i * stride] = static_cast<T>(exclusive ? total : total + x[i * stride]);
      total += x[i * stride];
    }
    return;
  }
  std::array<Total, kWidth> totals{};
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t j = 0; j < width; ++j) {
      const Total next = totals[j] + x[i * stride + j];
      out[i * stride + j] = static_cast<T>(exclusive ? totals[j] : next);
      totals[j] = next;
    }
  }
}

}  // namespace

void cumsum(const Context& context, const TensorRef& x, const CumSum& settings, Word* out) {
  if (x.count() == 0) return;
  const int64_t length = x.shape[settings.axis];
  const int64_t inner = x.shape.count(settings.axis + 1, x.rank());
  const int64_t strips = ceil_div(inner, kWidth);
  const int64_t stride = settings.reverse ? -inner : inner;
  const int64_t grain = ceil_div(kStreamGrain, length * std::min(inner, kWidth));
  parallel_ranges(context.threads, x.shape.count(0, settings.axis) * strips, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % strips * kWidth;
      const int64_t width = std::min(kWidth, inner - column);
      const int64_t first = (task / strips * length + (settings.reverse ? length - 1 : 0)) * inner + column;
      if (x.is_float()) {
        sum_strip<float, double>(x.floats() + first, length, stride, width, settings.exclusive,
                                 reinterpret_cast<float*>(out) + first);
      } else {
        sum_strip<Word, Word>(x.words() + first, length, stride, width, settings.exclusive, out + first);
      }
    }
  });
}

void sum_neighbour_squares(const Context& context, const TensorRef& x, int axis, int64_t before, int64_t after,
                           float* out) {
  if (x.count() == 0) return;
  const int64_t channels = x.shape[axis];
  const int64_t inner = x.shape.count(axis + 1, x.rank());
  parallel_ranges(context.threads, x.shape.count(0, axis + 1), ceil_div(kStreamGrain, inner),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t plane = begin; plane < end; ++plane) {
                      StopCheck::poll();
                      const int64_t channel = plane % channels;
                      float* sums = out + plane * inner;
                      std::fill_n(sums, inner, 0.0F);
                      for (int64_t k = -std::min(before, channel); k <= std::min(after, channels - 1 - channel); ++k) {
                        const float* neighbour = x.floats() + (plane + k) * inner;
                        for (int64_t j = 0; j < inner; ++j) sums[j] += neighbour[j] * neighbour[j];
                      }
                    }
                  });
}

}  // namespace milrun::kernels
