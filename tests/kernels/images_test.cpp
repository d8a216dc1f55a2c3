// The pooling, resizing and sampling kernels.
#include <algorithm>
#include <cmath>

#include "kernels/grid_sample.h"
#include "kernels/pool.h"
#include "kernels/resize.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::Trial;

PoolAxis any_axis(int64_t largest) {
  PoolAxis axis{Trial::between(1, largest)};
  if (Trial::between(0, 4) == 0) return {axis.input, 1, axis.input};
  axis.before = Trial::between(0, 3);
  axis.after = Trial::between(0, 3);
  axis.window = Trial::between(1, std::min(axis.input + axis.before + axis.after, Trial::one_of<int64_t>({3, 5, 40})));
  axis.stride = Trial::between(1, 3);
  axis.output =
      (axis.input + axis.before + axis.after - axis.window + (Trial::flip() ? axis.stride - 1 : 0)) / axis.stride + 1;
  return axis;
}

double pool_one(Pooling pooling, const std::array<PoolAxis, 3>& axes, const Shape& place, const float* volume) {
  double total = pooling == Pooling::kMax ? -INFINITY : 0;
  int count = 0;
  Shape tap{0, 0, 0};
  do {
    bool is_input = true;
    bool is_padding = true;
    int64_t offset = 0;
    for (int i = 0; i < 3; ++i) {
      const int64_t position = place[1 + i] * axes[i].stride - axes[i].before + tap[i];
      is_input = is_input && position >= 0 && position < axes[i].input;
      is_padding = is_padding && position < axes[i].input + axes[i].after;
      offset = offset * axes[i].input + position;
    }
    count += (pooling == Pooling::kAverage ? is_input : is_padding) ? 1 : 0;
    if (!is_input) continue;
    const float value = volume[offset];
    if (pooling != Pooling::kMax) total += pooling == Pooling::kL2 ? value * value : value;
    if (pooling == Pooling::kMax && (value > total || std::isnan(value))) total = value;
  } while (next_index(tap, {axes[0].window, axes[1].window, axes[2].window}));
  if (pooling == Pooling::kMax) return total;
  return pooling == Pooling::kL2 ? std::sqrt(total) : total / std::max(count, 1);
}

/// Extreme values, but none so large that it swamps a sum in which it may cancel.
std::vector<float> any_pixels(Trial& trial, int64_t count) {
  std::vector<float> values = trial.normal(count);
  trial.add_extremes(values);
  std::ranges::replace_if(values, [](float value) { return std::isfinite(value) && value < -100; }, 1e30F);
  return values;
}

/// [images, channels, positions] -> [images, positions, channels]
template <class T>
std::vector<T> with_channels_last(const std::vector<T>& values, int64_t images, int64_t channels) {
  std::vector<T> moved(values.size());
  const int64_t positions = std::ssize(values) / (images * channels);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    moved[i] = values[(i / (positions * channels) * channels + i % channels) * positions + i / channels % positions];
  return moved;
}

TEST(Pool, MatchesTheDefinition) {
  test::check_property([](Trial& trial) {
    const auto pooling = static_cast<Pooling>(Trial::between(0, 3));
    const bool is_volume = Trial::between(0, 3) == 0;
    const std::array axes{is_volume ? any_axis(3) : PoolAxis{}, any_axis(is_volume ? 4 : 18),
                          any_axis(is_volume ? 12 : 45)};
    const Shape shape{Trial::between(0, 3), axes[0].output, axes[1].output, axes[2].output};
    const int64_t volume = axes[0].input * axes[1].input * axes[2].input;
    const std::vector<float> x = any_pixels(trial, shape[0] * volume);
    std::vector<double> expected;
    for (int64_t i = 0; i < shape.count(); ++i) {
      const Shape place = unflatten(i, shape);
      expected.push_back(pool_one(pooling, axes, place, x.data() + place[0] * volume));
    }
    test::on_every_target([&](const Context& context) {
      std::vector<float> got(expected.size(), 77);
      pool(context, pooling, axes, shape[0], x.data(), got.data());
      test::require_close(got, expected, 1e-5, 1e-5);
    });
  });
}

TEST(Pool, MatchesTheDefinitionWithTheChannelsLast) {
  test::check_property([](Trial& trial) {
    const auto pooling = static_cast<Pooling>(Trial::between(0, 3));
    const std::array axes{Trial::between(0, 3) == 0 ? any_axis(2) : PoolAxis{}, any_axis(4), any_axis(7)};
    const int64_t images = Trial::between(1, 2);
    const int64_t channels = Trial::between(1, 35);
    const Shape shape{images * channels, axes[0].output, axes[1].output, axes[2].output};
    const int64_t volume = axes[0].input * axes[1].input * axes[2].input;
    const std::vector<float> planes = any_pixels(trial, shape[0] * volume);
    std::vector<double> expected;
    for (int64_t i = 0; i < shape.count(); ++i) {
      const Shape place = unflatten(i, shape);
      expected.push_back(pool_one(pooling, axes, place, planes.data() + place[0] * volume));
    }
    expected = with_channels_last(expected, images, channels);
    const std::vector<float> x = with_channels_last(planes, images, channels);
    test::on_every_target([&](const Context& context) {
      std::vector<float> got(expected.size(), 77);
      pool_nhwc(context, pooling, axes, images, channels, x.data(), got.data());
      test::require_close(got, expected, 1e-5, 1e-5);
    });
  });
}

TEST(Pool, ThreadsShareALargeInput) {
  const std::array axes{PoolAxis{5, 2, 3, 2}, PoolAxis{37, 19, 3, 2, 1, 1}, PoolAxis{70, 35, 3, 2, 1, 1}};
  const Shape shape{7, 2, 19, 35};
  const std::vector<float> x = Trial(1).normal(shape[0] * 5 * 37 * 70);
  std::vector<double> expected;
  for (int64_t i = 0; i < shape.count(); ++i) {
    const Shape place = unflatten(i, shape);
    expected.push_back(pool_one(Pooling::kMax, axes, place, x.data() + place[0] * 5 * 37 * 70));
  }
  EXPECT_NO_THROW(test::on_every_target([&](const Context& context) {
    std::vector<float> got(expected.size());
    pool(context, Pooling::kMax, axes, shape[0], x.data(), got.data());
    test::require_close(got, expected, 0, 0);
    pool_nhwc(context, Pooling::kMax, axes, 1, shape[0], with_channels_last(x, 1, shape[0]).data(), got.data());
    test::require_close(got, with_channels_last(expected, 1, shape[0]), 0, 0);
  }));
}

/// Linear interpolation in two dimensions. `pixel` is not asked for a neighbour of weight 0.
double interpolate(double y, double x, FunctionRef<double(int64_t, int64_t)> pixel) {
  double sum = 0;
  for (const double i : {std::floor(y), std::floor(y) + 1}) {
    for (const double j : {std::floor(x), std::floor(x) + 1}) {
      const double weight = (1 - std::abs(y - i)) * (1 - std::abs(x - j));
      if (weight > 0) sum += weight * pixel(std::llround(i), std::llround(j));
    }
  }
  return sum;
}

TEST(Resize, MatchesTheDefinition) {
  test::check_property([](Trial& trial) {
    const Shape from{Trial::one_of({0, 1, 2, 2, 3, 24, 19}), Trial::between(1, 9), Trial::between(1, 40)};
    const bool doubles = Trial::between(0, 2) == 0;
    const Shape to{from[0], doubles ? 2 * from[1] : Trial::between(0, 20),
                   doubles ? 2 * from[2] : Trial::between(0, 90)};
    // Positions are eighths or whole numbers, so that the weights are exact.
    const auto positions = [&](int axis) {
      const int parts = Trial::one_of({1, 8});
      return [=](int64_t i) {
        return static_cast<double>(std::min(i * from[axis] * parts / to[axis], (from[axis] - 1) * parts)) / parts;
      };
    };
    const auto row_at = positions(1);
    const auto column_at = positions(2);
    const std::vector<float> x = any_pixels(trial, from.count());
    std::vector<double> expected;
    for (int64_t i = 0; i < to.count(); ++i) {
      const Shape place = unflatten(i, to);
      expected.push_back(interpolate(row_at(place[1]), column_at(place[2]), [&](int64_t row, int64_t column) {
        return x.at((place[0] * from[1] + row) * from[2] + column);
      }));
    }
    test::on_every_target([&](const Context& context) {
      std::vector<float> got(expected.size(), 77);
      resize(context, {from[1], to[1], row_at}, {from[2], to[2], column_at}, from[0], x.data(), got.data());
      test::require_close(got, expected, 1e-5, 1e-5);
      if (to.count() == 0) return;
      const int64_t images = from[0] % 2 == 0 ? 2 : 1;
      const int64_t channels = from[0] / images;
      std::ranges::fill(got, 77);
      resize_nhwc(context, {from[1], to[1], row_at}, {from[2], to[2], column_at}, images, channels,
                  with_channels_last(x, images, channels).data(), got.data());
      test::require_close(got, with_channels_last(expected, images, channels), 1e-5, 1e-5);
    });
  });
}

/// The pixel that an index stands for, or -1 for the constant.
int64_t fold(int64_t index, int64_t size, Outside outside) {
  if (outside == Outside::kBorder || (outside == Outside::kReflection && size == 1))
    return std::clamp<int64_t>(index, 0, size - 1);
  if (outside == Outside::kConstant || outside == Outside::kExtrapolated)
    return index >= 0 && index < size ? index : -1;
  const int64_t repeat = outside == Outside::kSymmetric ? 1 : 0;
  while (index < 0 || index >= size) index = index < 0 ? -index - repeat : 2 * (size - 1) + repeat - index;
  return index;
}

TEST(GridSample, MatchesTheDefinition) {
  test::check_property([](Trial& trial) {
    const Shape from{2, Trial::between(1, 3), Trial::between(1, 5), Trial::between(1, 5)};
    const Shape to{Trial::between(0, 3), from[1], Trial::between(0, 140)};
    const GridSampling sampling{Trial::flip(), static_cast<Outside>(Trial::between(0, 4)), 3};
    const std::vector<float> x = any_pixels(trial, from.count());
    const std::vector<int32_t> fifths = trial.integers(2 * to[0] * to[2], -50, 70);
    const auto point = [&](int64_t i, int64_t j) {
      return ImagePoint{i % 2, fifths[2 * (i * to[2] + j)] / 5.0, fifths[2 * (i * to[2] + j) + 1] / 5.0};
    };
    std::vector<double> expected;
    for (int64_t i = 0; i < to.count(); ++i) {
      const Shape place = unflatten(i, to);
      const ImagePoint at = point(place[0], place[2]);
      const auto pixel = [&](int64_t row, int64_t column) {
        const Shape index{at.image, place[1], fold(row, from[2], sampling.outside),
                          fold(column, from[3], sampling.outside)};
        return index.is_static() ? x.at(offset_of(index, dense_strides(from))) : sampling.constant;
      };
      const bool is_outside = at.x < 0 || at.y < 0 || std::ceil(at.x) >= from[3] || std::ceil(at.y) >= from[2];
      if (sampling.outside == Outside::kExtrapolated && is_outside) {
        expected.push_back(sampling.constant);
      } else {
        expected.push_back(sampling.nearest ? pixel(std::llround(at.y), std::llround(at.x))
                                            : interpolate(at.y, at.x, pixel));
      }
    }
    for (int threads = 1; threads <= 3; ++threads) {
      std::vector<float> got(expected.size(), 77);
      grid_sample({threads}, TensorRef::dense(DType::kFp32, from, x.data()), sampling, point,
                  TensorRef::dense(DType::kFp32, to, got.data()));
      test::require_close(got, expected, 1e-5, 1e-5);
    }
  });
}

}  // namespace
}  // namespace milrun::kernels
