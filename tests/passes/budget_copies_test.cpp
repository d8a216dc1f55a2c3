#include "passes/budget_copies.h"

#include <gtest/gtest.h>

#include "kernels/prepack.h"
#include "support/op_runner.h"

namespace milrun::passes {
namespace {

ConstantPtr four_bit_weights() {
  return make_stored({DType::kFp16, {32, 128}},
                     Affine{test::typed(DType::kInt4, {32, 128}, std::vector<double>(4096, 1)),
                            test::typed(DType::kFp16, {1, 1}, {1.0})});
}

bool interleaves(int64_t rows, bool has_state, int64_t bytes = 1 << 20, bool may_quantize = true) {
  const ConstantPtr weights = four_bit_weights();
  ir::Function function;
  function.opset = 18;
  function.info.states.resize(has_state ? 1 : 0);
  const ir::ValueId x = function.add_value("x", {{DType::kFp16, {rows, 128}}});
  const ir::ValueId y = function.add_value("y", {{DType::kFp16, {rows, 32}}});
  function.body = {{x}, {{"linear", {{"x", {x}}, {"weight", {function.add_constant(weights)}}}, {y}}}, {y}};
  CopyBudget budget{bytes};
  budget_copies(function, "test", budget, may_quantize);
  return kernels::may_prepack(*weights, kernels::Prepack::kInt4Gemv);
}

TEST(BudgetCopies, InterleavesOnlyWeightsThatMeetFewRows) {
  const auto [layout, bytes] = kernels::prepacked_copies(*four_bit_weights(), {.rows = 1, .may_quantize = true})[0];
  if (layout != kernels::Prepack::kInt4Gemv) GTEST_SKIP() << "this CPU has no such kernel";
  EXPECT_TRUE(interleaves(4, false));
  EXPECT_FALSE(interleaves(5, false));
  EXPECT_TRUE(interleaves(kUnknownDim, true));
  EXPECT_FALSE(interleaves(kUnknownDim, false));
  EXPECT_TRUE(interleaves(1, false, bytes));
  EXPECT_FALSE(interleaves(1, false, bytes - 1));
  EXPECT_FALSE(interleaves(1, false, bytes, false));
}

}  // namespace
}  // namespace milrun::passes
