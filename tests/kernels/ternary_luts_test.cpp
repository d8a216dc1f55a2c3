// The accuracy of the LUT GEMMs in both of their precisions, on activations that strain their scales.
#include <cmath>

#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "support/op_runner.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::Trial;

enum class Activations : std::uint8_t { kNormal, kHeavyTailed, kMostlyZeros, kOneSign };

std::vector<float> activations_of(Trial& trial, Activations kind, int64_t count) {
  std::vector<float> x = trial.normal(count);
  for (float& value : x) {
    if (kind == Activations::kHeavyTailed) value *= value * value;
    if (kind == Activations::kMostlyZeros && std::abs(value) < 2.3F) value = 0;
    if (kind == Activations::kOneSign) value = 3 + value / 8;
  }
  return x;
}

/// The first channel has only +s and the second only -s. Against activations of one sign, they have the largest sums.
ConstantPtr signed_weights(Trial& trial, const Shape& shape) {
  const std::vector<int32_t> drawn = trial.integers(shape.count(), 0, 3);
  std::vector<double> indices(drawn.begin(), drawn.end());
  std::fill_n(indices.begin(), shape[1], 2);
  std::fill_n(indices.begin() + shape[1], shape[1], 0);
  std::vector<double> tables;
  for (const float scale : trial.normal(shape.count() / 128, 0.1F))
    tables.insert(tables.end(), {-1 - scale, 0, 1 + scale, 0});
  return make_stored({DType::kFp16, shape},
                     Palette{test::typed(DType::kUint2, shape, indices),
                             test::typed(DType::kFp16, {shape[0], shape[1] / 128, 4, 1}, tables)});
}

TEST(TernaryLuts, KeepTheirAccuracyAndDoNotOverflow) {
  using enum Activations;
  Trial trial(11);
  constexpr int64_t kChannels = 150;
  for (const auto& [rows, k_size] : {std::pair<int64_t, int64_t>{7, 128}, {10, 640}, {12, 1152}}) {
    const ConstantPtr weights = signed_weights(trial, {kChannels, k_size});
    std::vector<float> decoded(kChannels * k_size);
    decode_floats(*weights, 0, std::ssize(decoded), decoded.data());
    for (const Activations kind : {kNormal, kHeavyTailed, kMostlyZeros, kOneSign}) {
      const std::vector<float> x = activations_of(trial, kind, rows * k_size);
      std::vector<float> expected(rows * kChannels);
      for (int64_t i = 0; i < std::ssize(expected); ++i) {
        double sum = 0;
        for (int64_t k = 0; k < k_size; ++k)
          sum += double{x[i / kChannels * k_size + k]} * decoded[i % kChannels * k_size + k];
        expected[i] = static_cast<float>(sum);
      }
      std::vector<float> out(expected.size());
      const Matmul problem{.m = rows,
                           .n = kChannels,
                           .k = k_size,
                           .a = Matrix::row_major(x.data(), k_size),
                           .b = Matrix::row_major(*weights, 0, k_size),
                           .out = out.data(),
                           .out_stride = kChannels};
      test::on_every_target([&](const Context& context) {
        if (!suits_ternary_lut(problem)) return;
        for (const auto& [arithmetic, least_db] : {std::pair{Arithmetic::kAsFp16, 64}, {Arithmetic::kAsInt8, 38}}) {
          ASSERT_TRUE(gemm_ternary_lut({context.threads, arithmetic}, problem));
          EXPECT_GT(test::snr_db(out, expected), least_db) << "K " << problem.k << ", kind " << static_cast<int>(kind);
        }
      });
    }
  }
}

}  // namespace
}  // namespace milrun::kernels
