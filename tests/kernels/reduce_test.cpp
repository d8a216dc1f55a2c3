// The kernels that work along axes: reductions, softmax, norms and cumulative sums.
#include <bit>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "kernels/normalize.h"
#include "kernels/reduce.h"
#include "support/padded_tensor.h"

namespace milrun::test {
namespace {

using kernels::Reduction;
using Slice = std::vector<double>;

/// A tensor, some of its axes, and its slices along them.
struct Problem {
  Problem(Trial& trial, const Shape& shape, kernels::Axes axes) : shape(shape), axes(axes), x(trial, shape) {}
  explicit Problem(Trial& trial, const Shape& shape = any_shape())
      : Problem(trial, shape, Trial::between(0, (1 << shape.rank()) - 1)) {}

  /// Fills `slices` and `places` from the tensor as it is now.
  void split() {
    Shape kept = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) kept[axis] = axes[axis] ? 1 : shape[axis];
    const Shape strides = TensorRef::dense(DType::kFp32, kept, nullptr).broadcast_to(shape).strides;
    slices.assign(kept.count(), {});
    places.assign(kept.count(), {});
    Shape index = Shape::filled(shape.rank(), 0);
    for (int64_t i = 0, count = shape.count(); i < count; ++i, next_index(index, shape)) {
      slices[offset_of(index, strides)].push_back(x.at(index));
      places[offset_of(index, strides)].push_back(i);
    }
  }

  /// The tensor whose slices are transform(slice, its number).
  template <class Transform>
  std::vector<double> map(const Transform& transform) {
    split();
    std::vector<double> result(shape.count());
    for (size_t i = 0; i < slices.size(); ++i) {
      const Slice slice = transform(slices[i], i);
      for (size_t j = 0; j < slice.size(); ++j) result[places[i][j]] = slice[j];
    }
    return result;
  }

  std::vector<float> dense() {
    const std::vector<double> values = map([](const Slice& slice, size_t) { return slice; });
    return {values.begin(), values.end()};
  }

  Shape shape;
  kernels::Axes axes;
  PaddedTensor x;
  std::vector<Slice> slices;
  std::vector<std::vector<int64_t>> places;
};

template <class Term>
double sum_of(const Slice& slice, const Term& term) {
  return std::transform_reduce(slice.begin(), slice.end(), 0.0, std::plus(), term);
}

size_t extreme_of(const Slice& slice, double sign) {
  size_t best = 0;
  for (size_t i = 0; i < slice.size(); ++i) {
    if (std::isnan(slice[i])) return i;
    if (slice[i] * sign > slice[best] * sign) best = i;
  }
  return best;
}

double top_of(const Slice& slice, double sign = 1) {
  return slice.empty() ? -sign * INFINITY : slice[extreme_of(slice, sign)];
}

/// Squares overflow where they do in fp32.
double square(double x) { return std::abs(x) > 2e19 ? INFINITY : x * x; }

double reference(Reduction reduction, const Slice& slice) {
  const double sum = sum_of(slice, std::identity());
  const double top = top_of(slice);
  switch (reduction) {
    case Reduction::kSum:
      return sum;
    case Reduction::kMean:
      return sum / static_cast<double>(slice.size());
    case Reduction::kLogSum:
      return std::log(sum);
    case Reduction::kSumOfSquares:
      return sum_of(slice, square);
    case Reduction::kL2Norm:
      return std::sqrt(sum_of(slice, square));
    case Reduction::kL1Norm:
      return sum_of(slice, [](double x) { return std::abs(x); });
    case Reduction::kProduct:
      return std::accumulate(slice.begin(), slice.end(), 1.0, std::multiplies());
    case Reduction::kMax:
      return top;
    case Reduction::kMin:
      return top_of(slice, -1);
    case Reduction::kLogSumExp:
      return std::isfinite(top) ? top + std::log(sum_of(slice, [&](double x) { return std::exp(x - top); })) : top;
    default:
      return static_cast<double>(extreme_of(slice, reduction == Reduction::kArgMax ? 1 : -1));
  }
}

TEST(Slices, ReducesFloats) {
  check_property([](Trial& trial) {
    Problem problem(trial);
    const auto reduction = static_cast<Reduction>(Trial::between(0, static_cast<int>(Reduction::kArgMin)));
    const bool adds = reduction <= Reduction::kLogSum;
    if (reduction == Reduction::kProduct) {
      for (float& value : problem.x.values) value = std::copysign(1 + value / 64, value);
    } else {
      trial.add_extremes(problem.x.values);
    }
    // Terms of both signs would leave a sum with no bound on its relative error.
    for (float& value : problem.x.values) value = adds ? std::abs(value) : value;
    problem.split();
    std::vector<double> expected;
    expected.reserve(problem.slices.size());
    for (const Slice& slice : problem.slices) expected.push_back(reference(reduction, slice));
    on_every_target([&](const kernels::Context& context) {
      std::vector<float> out(expected.size(), -123);
      kernels::reduce(context, reduction, problem.x.ref(), problem.axes,
                      TensorRef::dense(DType::kFp32, {std::ssize(out)}, out.data()));
      if (reduction >= Reduction::kArgMax) {
        for (float& word : out) word = static_cast<float>(std::bit_cast<int32_t>(word));
      }
      require_close(out, expected, reduction == Reduction::kProduct ? 1e-4 : 3e-6, 2e-6);
    });
  });
}

TEST(Slices, LongSumsStayAccurate) {
  const std::vector<float> x(1 << 21, 0.1F);
  for (const Shape& shape : {Shape{1 << 21, 1}, Shape{1 << 17, 16}}) {
    on_every_target([&](const kernels::Context& context) {
      std::vector<float> out(shape[1]);
      kernels::reduce(context, Reduction::kMean, TensorRef::dense(DType::kFp32, shape, x.data()), 1,
                      TensorRef::dense(DType::kFp32, {shape[1]}, out.data()));
      EXPECT_NEAR(out.back(), 0.1, 5e-6);
    });
  }
}

TEST(Slices, Softmax) {
  check_property([](Trial& trial) {
    Problem problem(trial);
    const float mask = Trial::one_of<float>({-3, -1e4, -FLT_MAX, -INFINITY});
    for (float& value : problem.x.values) value = value < -0.5F ? mask : value * 4;
    trial.add_extremes(problem.x.values);
    const std::vector<double> expected = problem.map([](Slice slice, size_t) {
      const double top = top_of(slice);
      const double sum = sum_of(slice, [&](double x) { return std::exp(x - top); });
      for (double& x : slice) x = std::exp(x - top) / sum;
      return slice;
    });
    on_every_target([&](const kernels::Context& context) {
      std::vector<float> out(expected.size(), -123);
      kernels::softmax(context, problem.x.ref(), problem.axes, out.data());
      require_close(out, expected, 1e-5, 1e-37);
    });
  });
}

TEST(Slices, Normalize) {
  check_property([](Trial& trial) {
    Problem problem(trial);
    trial.add_extremes(problem.x.values);
    const int64_t length = kernels::slice_size(problem.shape, problem.axes);
    kernels::Norm norm{Trial::flip(), Trial::flip() ? static_cast<float>(length) : 1, 0.01F};
    norm.channels = Trial::one_of({0, 0, 1, 5});
    const std::vector<float> gamma = trial.normal(norm.channels != 0 ? norm.channels : length);
    const std::vector<float> beta = trial.normal(std::ssize(gamma));
    if (Trial::flip()) norm.gamma = gamma.data();
    if (Trial::flip()) norm.beta = beta.data();
    const std::vector<double> expected = problem.map([&](Slice slice, size_t number) {
      const double mean = norm.centered ? reference(Reduction::kMean, slice) : 0;
      const double spread = std::sqrt(sum_of(slice, [&](double x) { return square(x - mean); }) / norm.divisor + 0.01);
      for (size_t i = 0; i < slice.size(); ++i) {
        const size_t k = norm.channels != 0 ? number % norm.channels : i;
        slice[i] = (slice[i] - mean) / spread * (norm.gamma ? gamma[k] : 1) + (norm.beta ? beta[k] : 0);
      }
      return slice;
    });
    on_every_target([&](const kernels::Context& context) {
      std::vector<float> out(expected.size(), -123);
      kernels::normalize(context, problem.x.ref(), problem.axes, norm, out.data());
      require_close(out, expected, 2e-5, 2e-5);
    });
  });
}

TEST(Slices, CumSum) {
  check_property([](Trial& trial) {
    Shape shape = any_shape();
    if (shape.rank() == 0) shape = {1};
    const kernels::CumSum settings{static_cast<int>(Trial::between(0, shape.rank() - 1)), Trial::flip(), Trial::flip()};
    Problem problem(trial, shape, 1U << settings.axis);
    trial.add_extremes(problem.x.values);
    const std::vector<float> x = problem.dense();
    const std::vector<double> expected = problem.map([&](Slice slice, size_t) {
      if (settings.reverse) std::ranges::reverse(slice);
      std::partial_sum(slice.begin(), slice.end(), slice.begin());
      if (settings.exclusive) slice.insert(slice.begin(), 0), slice.pop_back();
      if (settings.reverse) std::ranges::reverse(slice);
      return slice;
    });
    std::vector<float> out(x.size(), -123);
    kernels::cumsum({static_cast<int>(Trial::between(1, 3))}, TensorRef::dense(DType::kFp32, shape, x.data()), settings,
                    reinterpret_cast<Word*>(out.data()));
    require_close(out, expected, 1e-7, 0);
  });
}

TEST(Slices, NeighbourSquares) {
  check_property([](Trial& trial) {
    Shape shape = any_shape();
    if (shape.rank() == 0) shape = {1};
    const auto axis = static_cast<int>(Trial::between(0, shape.rank() - 1));
    const int64_t before = Trial::between(0, 3);
    const int64_t after = Trial::between(0, 3);
    Problem problem(trial, shape, 1U << axis);
    trial.add_extremes(problem.x.values);
    const std::vector<float> x = problem.dense();
    const std::vector<double> expected = problem.map([&](const Slice& slice, size_t) {
      Slice sums;
      for (int64_t i = 0, size = std::ssize(slice); i < size; ++i) {
        sums.push_back(sum_of(
            Slice(slice.begin() + std::max<int64_t>(i - before, 0), slice.begin() + std::min(i + after + 1, size)),
            square));
      }
      return sums;
    });
    std::vector<float> out(x.size(), -123);
    kernels::sum_neighbour_squares({static_cast<int>(Trial::between(1, 3))},
                                   TensorRef::dense(DType::kFp32, shape, x.data()), axis, before, after, out.data());
    require_close(out, expected, 1e-6, 1e-40);
  });
}

}  // namespace
}  // namespace milrun::test
