#include "kernels/epilogue.h"

#include <cmath>
#include <numbers>

#include "support/property.h"

namespace milrun::kernels {
namespace {

using enum StageKind;
using test::Trial;

double apply(const Stage& stage, double y, double operand) {
  const auto [kind, a, b, c, d] = stage;
  const auto clamp = [](double value, double low, double high) { return std::clamp(value, low, high); };
  switch (kind) {
    case kScale:
      return y * a;
    case kShift:
      return y + a;
    case kClamp:
      return clamp(y, a, b);
    case kLeakyRelu:
      return y < 0 ? y * a : y;
    case kHardSwish:
      return (y < c ? 0 : y) * clamp(y * a + b, 0, 1);
    case kFakeQuantize:
      return (std::isnan(y) ? c : clamp(std::nearbyint(y / a), b, b + 255)) * d;
    case kSigmoid:
      return 1 / (1 + std::exp(-y));
    case kSilu:
      return y / (1 + std::exp(-y));
    case kGelu:
      return y / 2 * (1 + std::erf(y / std::numbers::sqrt2));
    case kGeluTanh:
      return y / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (y + 0.044715 * y * y * y)));
    case kAdd:
      return y + operand * a;
    case kMul:
      return y * operand;
    case kPrelu:
      return y < 0 ? y * operand : y;
  }
  return NAN;
}

/// Rounding errors before a fake quantization could change its level, so it is only ever the first stage.
Stage any_stage(bool is_first) {
  const auto kind = static_cast<StageKind>(Trial::between(0, static_cast<int>(kPrelu)));
  if (kind == kClamp) return {kind, -0.5F, Trial::one_of({1.0F, INFINITY})};
  if (kind == kHardSwish) return {kind, 0.25F, 0.5F, Trial::one_of({-2.0F, -INFINITY})};
  if (kind == kFakeQuantize) return is_first ? Stage{kind, 1.0F / 64, -100, 28, 0.02F} : any_stage(false);
  return {kind, Trial::one_of({-0.7F, 0.1F, 1.2F})};
}

TEST(Epilogue, MatchesDoublePrecisionAndKeepsToItsTile) {
  test::check_property([](Trial& trial) {
    const Tile tile{Trial::between(0, 2), Trial::between(1, 19), Trial::one_of({0, 0, 5}),
                    Trial::between(1, Trial::one_of({20, 150}))};
    const int64_t stride = tile.column + tile.columns + Trial::one_of({0, 0, 3});
    const int64_t rows = tile.row + tile.rows + 1;
    std::vector<float> sums = trial.normal(rows * stride, 2);
    sums[Trial::between(0, std::ssize(sums) - 1)] = NAN;
    std::vector<double> expected(sums.begin(), sums.end());
    std::vector<Stage> stages;
    std::vector<StageOperand> operands;
    std::vector<std::vector<float>> storage;
    for (int64_t left = Trial::between(1, Trial::one_of<int64_t>({2, kMaxStages})); left > 0; --left) {
      const Stage stage = stages.emplace_back(any_stage(stages.empty()));
      const float* data = storage.emplace_back(trial.normal(rows * (stride + 2), 0.5F)).data();
      const auto operand =
          Trial::one_of<StageOperand>({{data, stride}, {data, stride + 2}, {data, 0}, {data, 1, false}});
      if (has_operand(stage.kind)) operands.push_back(operand);
      for (int64_t i = tile.row; i < tile.row + tile.rows; ++i) {
        for (int64_t j = tile.column; j < tile.column + tile.columns; ++j) {
          double& y = expected[i * stride + j];
          y = apply(stage, y, data[i * operand.row_stride + (operand.varies_by_column ? j : 0)]);
        }
      }
    }
    test::on_every_target([&](const Context& context) {
      const bool is_quick = context.threads > 1;
      std::vector<float> out = sums;
      apply_epilogue(is_quick ? Arithmetic::kAsFp16 : Arithmetic::kFp32, {stages, operands}, tile, out.data(), stride);
      const double allowed = is_quick ? 2e-4 : 1e-5;
      test::require_close(out, expected, allowed, allowed);
    });
  });
}

TEST(Epilogue, FakeQuantizationRoundsTiesToEvenAndSaturates) {
  const Stage stage{kFakeQuantize, 0.5F, -10, 3, 0.5F};
  test::on_every_target([&](const Context& context) {
    std::vector<float> out{0.25F, 0.75F, 1.25F, -0.75F, -9, 1e30F, INFINITY, -INFINITY, NAN};
    apply_epilogue(context.threads > 1 ? Arithmetic::kAsFp16 : Arithmetic::kFp32, {{&stage, 1}},
                   {0, 1, 0, std::ssize(out)}, out.data(), std::ssize(out));
    EXPECT_EQ(out, (std::vector<float>{0, 1, 1, -1, -5, 122.5F, 122.5F, -5, 1.5F}));
  });
}

}  // namespace
}  // namespace milrun::kernels
