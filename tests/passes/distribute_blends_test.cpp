// Matmuls on a cache that a blend has written to. The weights are random, so the rewrite must hold for any.
#include <gmock/gmock.h>

#include "core/error.h"
#include "support/programs.h"

namespace milrun::passes {
namespace {

/// `rest` takes `heads`, the blend as [1, 2, 3, 10] or as `reshaped`, to the result `y`. Gives the number of matmuls.
int matmuls_in(const std::string& rest, const std::string& weights = "1, 1, 1, 10",
               const std::string& reshaped = "1, 2, 3, 10", const std::string& results = "y") {
  const test::Program program(fmt::format(R"((f32[1, 6, 1, 10] cache, f32[1, 6, 1, 1] column, f32[{0}] written) {{
    f32[{0}] kept = sub(x = 1.0, y = written);
    f32[1, 6, 1, 10] fresh = mul(x = column, y = written);
    f32[1, 6, 1, 10] old = mul(x = kept, y = cache);
    f32[1, 6, 1, 10] blend = add(x = fresh, y = old);
    f32[{1}] heads = reshape(x = blend, shape = [{1}]);
    {2};
  }} -> ({3}))",
                                          weights, reshaped, rest, results));
  EXPECT_GT(program.optimized_snr(), 100) << rest;
  const std::string ops = program.optimized_ops();
  int count = 0;
  for (size_t at = ops.find("matmul"); at != std::string::npos; at = ops.find("matmul", at + 1)) ++count;
  return count;
}

constexpr const char* kScores =
    "f32[1, 2, 1, 10] y = matmul(x = random f32[1, 2, 3, 1], y = heads, transpose_x = true)";

TEST(DistributeBlends, OverKeysAndValues) {
  EXPECT_EQ(matmuls_in(kScores), 2);
  EXPECT_EQ(matmuls_in("f32[1, 2, 4, 10] y = matmul(x = random f32[4, 3], y = heads)", "10"), 2);
  EXPECT_EQ(matmuls_in("f32[1, 2, 3, 1] y = matmul(x = heads, y = random f32[1, 2, 1, 10], transpose_y = true)"), 2);
  EXPECT_EQ(matmuls_in("f32[1, 2, 2, 3] y = matmul(x = random f32[1, 1, 2, 10], y = heads, transpose_y = true)"), 2);
}

TEST(DistributeBlends, NearMisses) {
  EXPECT_EQ(matmuls_in(kScores, "1, 6, 1, 10"), 1);
  EXPECT_EQ(matmuls_in(kScores, "1, 1, 1, 10", "1, 2, 3, 10", "y, blend"), 1);
  EXPECT_EQ(matmuls_in("f32[1, 2, 1, 5] y = matmul(x = random f32[1, 2, 1, 6], y = heads)", "10", "1, 2, 6, 5"), 1);
  EXPECT_EQ(matmuls_in("f32[1, 2, 5, 10] y = matmul(x = random f32[1, 2, 5, 3], y = heads)"), 1);
  EXPECT_EQ(matmuls_in("f32[1, 2, 3, 1] y = matmul(x = heads, y = random f32[1, 2, 10, 1])"), 1);
  EXPECT_EQ(matmuls_in("f32[1, 2, 10, 1] y = matmul(x = heads, y = random f32[1, 2, 3, 1], transpose_x = true)"), 1);
}

}  // namespace
}  // namespace milrun::passes
