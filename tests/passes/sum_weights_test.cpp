#include <gmock/gmock.h>

#include "core/error.h"
#include "support/programs.h"

namespace milrun::passes {
namespace {

/// How many layers of `kind` the program has after the passes.
int count_layers(const std::string& kind, const std::string& text) {
  const test::Program program(text);
  EXPECT_GT(program.optimized_snr(), 100) << text;
  const std::string ops = program.optimized_ops();
  int count = 0;
  for (size_t at = ops.find(kind); at != std::string::npos; at = ops.find(kind, at + 1)) ++count;
  return count;
}

int count_linears(int rows, const std::string& second, const std::string& results = "y") {
  return count_layers("linear", fmt::format(R"((f32[{0}, 8] x, f32[{0}, 8] z) {{
    f32[{0}, 5] one = linear(x = x, weight = random f32[5, 8], bias = random f32[5]);
    f32[{0}, 5] other = linear({1}, weight = random f32[5, 8]);
    f32[{0}, 5] y = add(x = other, y = one);
  }} -> ({2}))",
                                            rows, second, results));
}

int count_convolutions(const std::string& pad) {
  return count_layers("conv", fmt::format(R"((f32[1, 16, 40] x) {{
    f32[1, 16, 40] one = conv(x = x, weight = random f32[16, 16, 3], pad_type = "custom", pad = [1, 1]);
    f32[1, 16, 40] other = conv(x = x, weight = random f32[16, 16, 3], pad_type = "custom", pad = {});
    f32[1, 16, 40] y = add(x = one, y = other);
  }} -> (y))",
                                          pad));
}

TEST(SumWeights, TwoLayersOnOneInputBecomeOne) {
  EXPECT_EQ(count_linears(20, "x = x"), 1);
  EXPECT_EQ(count_linears(20, "x = x, bias = random f32[5]"), 1);
  EXPECT_EQ(count_convolutions("[1, 1]"), 1);
}

TEST(SumWeights, LeavesNearMissesAlone) {
  EXPECT_EQ(count_linears(20, "x = z"), 2);
  EXPECT_EQ(count_linears(20, "x = x", "y, one"), 2);
  EXPECT_EQ(count_linears(2, "x = x"), 2);
  EXPECT_EQ(count_convolutions("[2, 0]"), 2);
}

}  // namespace
}  // namespace milrun::passes
