#include "kernels/matmul/equalization.h"

#include <algorithm>
#include <cmath>

#include "kernels/decode.h"
#include "support/op_runner.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::require;
using test::Trial;

/// Holds what is measured to a loop in doubles. `make` gives a new constant for each instruction set, as the result is
/// cached with it.
void check_equalization(FunctionRef<ConstantPtr()> make, bool is_row_major) {
  const ConstantPtr reference = make();
  const int64_t channels = reference->shape[is_row_major ? 0 : 1];
  const int64_t k_size = reference->shape[is_row_major ? 1 : 0];
  std::vector<float> values(channels * k_size);
  decode_floats(*reference, 0, std::ssize(values), values.data());
  std::vector<double> columns(k_size);
  std::vector<int64_t> integer_channels;
  // A weight that is within rounding of the level may count either way.
  int64_t surely_small = 0;
  int64_t maybe_small = 0;
  for (int64_t j = 0; j < channels; ++j) {
    std::vector<double> row(k_size);
    double level = 0;
    for (int64_t k = 0; k < k_size; ++k) {
      row[k] = values[is_row_major ? j * k_size + k : k * channels + j];
      columns[k] += row[k] * row[k] / static_cast<double>(channels);
      level += row[k] * row[k] / static_cast<double>(16 * k_size);
    }
    const auto below = [&](double share) {
      return std::ranges::count_if(row, [&](double weight) { return weight * weight < share * level; });
    };
    surely_small = std::max(surely_small, below(0.9999));
    maybe_small = std::max(maybe_small, below(1.0001));
    if (level > 0 && std::ranges::all_of(row, [](double weight) { return 4 * weight == std::trunc(4 * weight); }))
      integer_channels.push_back(j);
  }
  test::on_every_target([&](const Context& context) {
    const ConstantPtr weights = make();
    const Equalization& got = equalization_of(
        context, is_row_major ? Matrix::row_major(*weights, 0, k_size) : Matrix::column_major(*weights, 0, channels),
        channels, k_size);
    require(got.is_finite && got.integer_channels == integer_channels, "it finds the channels of integers");
    const int64_t small = std::lround(got.most_unused * static_cast<float>(k_size));
    require(small >= surely_small && small <= maybe_small, "it counts the small weights");
    for (int64_t k = 0; k < k_size; ++k) {
      const double dither = 0.85 + 0.3 * 0x1p-32 * static_cast<std::uint32_t>(k * 0x9E3779B9);
      const double rms = std::sqrt(columns[k]) * dither;
      require(std::abs(got.for_activations[k] - rms) <= 1e-4 * rms, "each factor is its column's root mean square");
      require(std::abs(got.for_weights[k] * rms - (rms > 0 ? 1 : 0)) < 1e-4, "the other is its reciprocal");
    }
  });
}

TEST(Equalization, MeasuresDenseWeights) {
  test::check_property([](Trial& trial) {
    const Shape shape{Trial::between(1, 70), Trial::between(1, 150)};
    const std::vector<float> normal = trial.normal(shape.count(), 3);
    std::vector<double> values(normal.begin(), normal.end());
    const std::vector<int32_t> kinds = trial.integers(shape[0], 0, 5);
    const int64_t unused = Trial::between(0, 2 * shape[1]);
    for (int64_t i = 0; i < shape.count(); ++i) {
      if (kinds[i / shape[1]] == 0) values[i] = std::round(values[i]) / 4;
      if (kinds[i / shape[1]] == 1 || i % shape[1] == unused) values[i] = 0;
    }
    const DType dtype = Trial::one_of({DType::kFp16, DType::kFp32});
    check_equalization([&] { return test::typed(dtype, shape, values); }, Trial::flip());
  });
}

TEST(Equalization, MeasuresPalettesAndTernaryWeights) {
  test::check_property([](Trial& trial) {
    const int64_t blocks = Trial::between(1, 5);
    const Shape shape{2 * Trial::between(1, 150), 128 * blocks};
    const Shape tables{shape[0] / Trial::between(1, 2), Trial::flip() ? blocks : 1, 4, 1};
    // The last pattern is not ternary.
    const auto pattern =
        Trial::one_of<std::array<double, 4>>({{-1, 0, 1, 0}, {0, 1, 1, -1}, {1, -1, -1, 0}, {1, 2, -1, 0}});
    const bool has_whole_scales = Trial::flip();
    std::vector<double> entries;
    for (const float scale : trial.normal(tables[0] * tables[1], 2)) {
      for (const double sign : pattern)
        entries.push_back(sign * (has_whole_scales && scale < 2 ? std::round(scale) : scale));
    }
    const std::vector<int32_t> drawn = trial.integers(shape.count(), 0, 3);
    std::vector<double> indices(drawn.begin(), drawn.end());
    const auto zero = static_cast<double>(std::ranges::find(pattern, 0) - pattern.begin());
    for (int64_t i = Trial::between(0, shape[1] - 1); i < shape.count(); i += shape[1]) indices[i] = zero;
    const DType dtype = Trial::one_of({DType::kFp16, DType::kFp32});
    const Palette palette{test::typed(DType::kUint2, shape, indices), test::typed(dtype, tables, entries)};
    check_equalization([&] { return make_stored({dtype, shape}, palette); }, true);
  });
}

TEST(Equalization, KeepsAColumnWhoseSquaresAreTooSmallForAFloat) {
  const ConstantPtr weights = make_floats({1, 3}, std::array{1.0F, 1e-25F, 0.0F});
  const Equalization& got = equalization_of({}, Matrix::row_major(*weights, 0, 3), 1, 3);
  EXPECT_GT(got.for_weights[1], 0);
  EXPECT_EQ(got.for_weights[2], 0);
}

}  // namespace
}  // namespace milrun::kernels
