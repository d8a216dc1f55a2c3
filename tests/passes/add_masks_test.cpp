#include <gmock/gmock.h>

#include "core/error.h"
#include "support/programs.h"

namespace milrun::passes {
namespace {

/// The ops of attention whose mask is `select(cond = hidden, CHOICES)`. One row is hidden whole.
std::string ops_of(const std::string& choices) {
  const test::Program program(fmt::format(R"((f32[2, 4] q, f32[3, 4] k, f32[3, 4] v, i32[2, 3] marks) {{
    b[2, 3] hidden = equal(x = marks, y = 0);
    f32[2, 3] scores = matmul(x = q, y = k, transpose_y = true);
    f32[2, 3] masked = select(cond = hidden, {});
    f32[2, 3] weights = softmax(x = masked, axis = -1);
    f32[2, 4] y = matmul(x = weights, y = v);
  }} -> (y))",
                                          choices));
  EXPECT_GT(program.optimized_snr({{"marks", Tensor({2, 3}, std::vector{1, 1, 0, 0, 0, 0})}}), 100) << choices;
  return program.optimized_ops();
}

TEST(AddMasks, ALowFillBecomesTheMaskOfAttention) {
  EXPECT_EQ(ops_of("a = -inf, b = scores"), "formula attention");
  EXPECT_EQ(ops_of("a = -0x1p127, b = scores"), "formula attention");
  EXPECT_EQ(ops_of("a = scores, b = -inf"), "formula attention");
}

TEST(AddMasks, AFillThatScoresWouldChangeStays) {
  EXPECT_THAT(ops_of("a = -10000.0, b = scores"), testing::EndsWith("softmax matmul"));
}

}  // namespace
}  // namespace milrun::passes
