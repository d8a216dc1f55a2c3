#include <gmock/gmock.h>

#include <cmath>

#include "core/error.h"
#include "support/programs.h"

namespace milrun::passes {
namespace {

/// The ops of attention whose mask is `select(cond = hidden, CHOICES)`, before any `factor`. One row is hidden whole.
std::string ops_of(const std::string& choices, const std::string& factor = "") {
  const test::Program program(
      fmt::format(R"((f32[2, 4] q, f32[3, 4] k, f32[3, 4] v, i32[2, 3] marks) {{
    b[2, 3] hidden = equal(x = marks, y = 0);
    f32[2, 3] scores = matmul(x = q, y = k, transpose_y = true);
    f32[2, 3] masked = select(cond = hidden, {});
    f32[2, 3] scaled = {};
    f32[2, 3] weights = softmax(x = scaled, axis = -1);
    f32[2, 4] y = matmul(x = weights, y = v);
  }} -> (y))",
                  choices, factor.empty() ? "identity(x = masked)" : "mul(x = masked, y = " + factor + ")"));
  EXPECT_GT(program.optimized_snr({{"marks", Tensor({2, 3}, std::vector{1, 1, 0, 0, 0, 0})}}), 100) << choices;
  return program.optimized_ops();
}

TEST(FilledScores, ALowFillBecomesTheMaskOfAttention) {
  EXPECT_EQ(ops_of("a = -inf, b = scores"), "fused_elementwise attention");
  EXPECT_EQ(ops_of("a = -0x1p127, b = scores"), "fused_elementwise attention");
  EXPECT_EQ(ops_of("a = scores, b = -inf"), "fused_elementwise attention");
}

TEST(FilledScores, AFillHidesAScoreThatIsNotFinite) {
  for (const int rows : {1, 7}) {
    const test::Program program(fmt::format(R"((f32[{0}, 1] q, f32[3, 1] k, f32[3, 1] v) {{
      f32[{0}, 3] scores = matmul(x = q, y = k, transpose_y = true);
      f32[{0}, 3] masked = select(cond = b[3]([false, true, false]), a = -inf, b = scores);
      f32[{0}, 3] weights = softmax(x = masked, axis = -1);
      f32[{0}, 1] y = matmul(x = weights, y = v);
    }} -> (y))",
                                            rows));
    const TensorMap inputs{{"q", Tensor({rows, 1}, std::vector(rows, 1.0F))},
                           {"k", Tensor({3, 1}, std::vector{1.0F, NAN, 1.0F})},
                           {"v", Tensor({3, 1}, std::vector{2.0F, 100.0F, 4.0F})}};
    EXPECT_EQ(program.optimized_ops(), "attention");
    EXPECT_THAT(program.open().predict(inputs).at("y").to_floats(), testing::Each(3.0F));
  }
}

TEST(FilledScores, AMildFillReplacesItsScoreToo) {
  EXPECT_EQ(ops_of("a = -10000.0, b = scores"), "fused_elementwise attention");
  EXPECT_EQ(ops_of("a = -2.0, b = scores"), "fused_elementwise attention");
}

TEST(FilledScores, TheScaleMayFollowTheFill) {
  EXPECT_EQ(ops_of("a = -inf, b = scores", "0.5"), "fused_elementwise attention");
  EXPECT_EQ(ops_of("a = -6.0, b = scores", "0.5"), "fused_elementwise attention");
}

TEST(FilledScores, AFillThatIsNotNegativeStays) {
  EXPECT_THAT(ops_of("a = 0.0, b = scores"), testing::EndsWith("softmax matmul"));
  EXPECT_THAT(ops_of("a = -6.0, b = scores", "-0.5"), testing::EndsWith("softmax matmul"));
}

}  // namespace
}  // namespace milrun::passes
