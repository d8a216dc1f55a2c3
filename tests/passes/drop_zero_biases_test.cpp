#include <gtest/gtest.h>

#include "passes/pipeline.h"
#include "support/op_runner.h"

namespace milrun::passes {
namespace {

bool keeps_bias(const std::vector<double>& bias, bool has_constant_weight = true) {
  ir::Function function;
  function.opset = 18;
  const ir::ValueId x = function.add_value("x", {{DType::kFp16, {kUnknownDim, 2}}});
  const ir::ValueId y = function.add_value("y", {{DType::kFp16, {kUnknownDim, 3}}});
  const ir::ValueId weight =
      has_constant_weight ? function.add_constant(test::typed(DType::kFp16, {3, 2}, {1, 2, 3, 4, 5, 6})) : x;
  const ir::ValueId added = function.add_constant(test::typed(DType::kFp16, {3}, bias));
  function.body = {{x}, {{"linear", {{"x", {x}}, {"weight", {weight}}, {"bias", {added}}}, {y}}}, {y}};
  CopyBudget budget;
  run_pipeline(function, "test", {}, budget);
  return function.body.ops.at(0).arg("bias") != ir::kNoValue;
}

TEST(DropZeroBiases, DropsOnlyABiasThatIsAllZeros) {
  EXPECT_FALSE(keeps_bias({0, 0, 0}));
  EXPECT_TRUE(keeps_bias({0, 0, 1e-7}));
  EXPECT_TRUE(keeps_bias({2, 0, 0}));
  EXPECT_TRUE(keeps_bias({0, 0, 0}, false));
}

}  // namespace
}  // namespace milrun::passes
