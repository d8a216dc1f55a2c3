#include "kernels/matmul/micro_kernels.h"

#include <cmath>

#include "kernels/matmul/packing.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::Trial;

/// Rows at the limits of an integer kernel's range. Those that follow `signs` give the largest sums. Those with a few
/// peaks, in neighbouring words, give the largest terms of Winograd's inner product.
std::vector<float> extreme_rows(Trial& trial, int64_t rows, const std::vector<float>& signs, int64_t first_peak) {
  const int64_t length = std::ssize(signs);
  std::vector<float> values = trial.normal(rows * length);
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t form = Trial::between(0, 3);
    const float size = Trial::one_of({1.0F, -1.0F, 1e-6F, -3e4F});
    for (int64_t k = 0; k < length; ++k) {
      float& value = values[i * length + k];
      if (form == 0) value = std::copysign(1.0F, signs[k]);
      if (form == 1) value = k >= first_peak && k < first_peak + 4 ? 1 : value / 1000;
      if (form == 2) value = 1;
      value *= size;
    }
  }
  return values;
}

TEST(MicroKernels, LoseOnlyTheRoundingAtTheLimitsOfTheirRange) {
  test::check_property([](Trial& trial) {
    const int64_t rows = Trial::between(1, 27);
    const int64_t k_size = Trial::flip() ? kLongBlock : Trial::between(1, Trial::one_of({20, 500}));
    const int64_t most_columns = Trial::between(1, kMaxPanelWidth);
    const bool has_weights_first = Trial::flip();
    const float most_unused = Trial::one_of({0.0F, 0.5F, 1.0F});
    const auto operand = [&](const std::vector<float>& values, bool is_weights) {
      return GemmOperand{
          .matrix = Matrix::row_major(values.data(), k_size), .is_weights = is_weights, .most_unused = most_unused};
    };
    const std::vector<float> signs = trial.normal(k_size);
    const int64_t first_peak = Trial::between(0, k_size - 1) / 4 * 4;
    const std::vector<float> a = extreme_rows(trial, rows, signs, first_peak);
    const std::vector<float> b = extreme_rows(trial, most_columns, signs, first_peak);
    std::vector<double> expected(rows * most_columns);
    std::vector<double> a_totals(rows);
    std::vector<double> b_totals(most_columns);
    for (int64_t i = 0; i < std::ssize(a); ++i) a_totals[i / k_size] += std::abs(a[i]);
    for (int64_t i = 0; i < std::ssize(b); ++i) b_totals[i / k_size] += std::abs(b[i]);
    for (int64_t i = 0; i < std::ssize(expected) * k_size; ++i) {
      const int64_t result = i / k_size;
      expected[result] += double{a[result / most_columns * k_size + i % k_size]} * b[i % std::ssize(b)];
    }
    test::on_every_target([&](const Context& context) {
      const MicroKernels& kernels = micro_kernels();
      const int64_t columns = std::min(most_columns, kernels.width);
      for (const WordKernels* word : {&kernels.int16, &kernels.int8}) {
        if (word->gemm == nullptr || context.threads > 1) continue;
        const Blocking blocking(kernels, *word, k_size);
        Buffer rooms[2];
        const PackedRows left = PackedRows::in(reserving(rooms[0]), blocking, {0, rows}, blocking.all());
        const PackedPanels right = PackedPanels::in(reserving(rooms[1]), blocking, {0, 1});
        pack_rows(blocking, operand(a, has_weights_first), {0, rows}, blocking.all(), left);
        pack_panel(blocking, operand(b, !has_weights_first), {0, columns}, blocking.all(), right);
        std::vector<float> out(rows * columns);
        const MicroGemm job{blocking.words_in(0), rows, columns, left.at(0, 0), right.at(0, 0), out.data(), columns};
        word->gemm(job);
        for (int64_t i = 0; i < rows * columns; ++i) {
          const double a_error = 0.51 * job.a.scales[i / columns];
          const double b_error = 0.51 * job.panel.scales[i % columns];
          const double allowed = a_totals[i / columns] * b_error + b_totals[i % columns] * a_error +
                                 static_cast<double>(k_size) * a_error * b_error;
          test::require_close({&out[i], 1}, {&expected[i / columns * most_columns + i % columns], 1}, 1e-6, allowed);
        }
      }
    });
  });
}

}  // namespace
}  // namespace milrun::kernels
