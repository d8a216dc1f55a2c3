#include "kernels/grid_sample.h"

#include <algorithm>
#include <cmath>

#include "core/thread_pool.h"

namespace milrun::kernels {
namespace {

/// Folds a coordinate into [low, high] between two mirrors.
double mirror(double position, double low, double high) {
  if (position >= low && position <= high) return position;
  if (low == high) return low + (position - position);
  const double phase = std::fmod(std::abs(position - low), 2 * (high - low));
  return low + std::min(phase, 2 * (high - low) - phase);
}

/// Moves a coordinate to one that gives the same value and is at most a pixel outside the image.
double settle(double position, int64_t size, const GridSampling& sampling) {
  const auto last = static_cast<double>(size - 1);
  if (sampling.outside == Outside::kReflection) position = mirror(position, 0, last);
  if (sampling.outside == Outside::kSymmetric) position = mirror(position, -0.5, last + 0.5);
  if (sampling.outside == Outside::kExtrapolated && (position < 0 || position > last)) return -1;
  const double margin = sampling.outside == Outside::kConstant ? 1 : 0;
  position = std::clamp(position, -margin, last + margin);
  return sampling.nearest ? std::nearbyint(position) : position;
}

/// One result, as a weighted sum of pixels. Pixels of weight 0 are left out, since they may be infinite.
struct Blend {
  int64_t offsets[4];
  float weights[4];
  float start;
  int count;
};

Blend blend_at(const ImagePoint& point, const TensorRef& x, const GridSampling& sampling) {
  const int64_t height = x.shape[2];
  const int64_t width = x.shape[3];
  const double row = settle(point.y, height, sampling);
  const double column = settle(point.x, width, sampling);
  Blend blend{};
  if (std::isnan(row + column)) {
    blend.start = static_cast<float>(row + column);
    return blend;
  }
  // Both are at least -1, so truncation after the shift rounds down.
  const int64_t top = static_cast<int64_t>(row + 1) - 1;
  const int64_t left = static_cast<int64_t>(column + 1) - 1;
  for (int64_t i = top; i < top + 2; ++i) {
    for (int64_t j = left; j < left + 2; ++j) {
      const auto weight = static_cast<float>((1 - std::abs(row - static_cast<double>(i))) *
                                             (1 - std::abs(column - static_cast<double>(j))));
      if (weight <= 0) continue;
      if (i < 0 || i >= height || j < 0 || j >= width) {
        blend.start += weight * sampling.constant;
      } else {
        blend.offsets[blend.count] = point.image * x.strides[0] + i * width + j;
        blend.weights[blend.count++] = weight;
      }
    }
  }
  return blend;
}

}  // namespace

void grid_sample(const Context& context, const TensorRef& x, const GridSampling& sampling,
                 FunctionRef<ImagePoint(int64_t, int64_t)> point, const TensorRef& out) {
  // The blends of this many points are worked out once for all channels.
  constexpr int64_t kChunk = 128;
  const int64_t channels = out.shape[1];
  const int64_t points = out.shape[2];
  const int64_t chunks = ceil_div(points, kChunk);
  parallel_ranges(context.threads, out.shape[0] * chunks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % chunks * kChunk;
      const int64_t count = std::min(kChunk, points - first);
      Blend blends[kChunk];
      for (int64_t j = 0; j < count; ++j) blends[j] = blend_at(point(task / chunks, first + j), x, sampling);
      for (int64_t channel = 0; channel < channels; ++channel) {
        const float* from = x.floats() + channel * x.strides[1];
        float* to = out.floats() + (task / chunks * channels + channel) * points + first;
        for (const Blend& blend : std::span(blends, count)) {
          const auto term = [&](int k) { return from[blend.offsets[k]] * blend.weights[k]; };
          float value = blend.start;
          if (blend.count == 4) {
            value = (term(0) + term(1)) + (term(2) + term(3));
          } else {
            for (int k = 0; k < blend.count; ++k) value += term(k);
          }
          *to++ = value;
        }
      }
    }
  });
}

}  // namespace milrun::kernels
