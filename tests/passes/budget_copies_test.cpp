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

bool interleaves(int64_t rows, bool has_state, int64_t bytes = 1 << 20, Precision precision = Precision::kAuto) {
  const ConstantPtr weights = four_bit_weights();
  ir::Function function;
  function.opset = 18;
  function.info.states.resize(has_state ? 1 : 0);
  const ir::ValueId x = function.add_value("x", {{DType::kFp16, {rows, 128}}});
  const ir::ValueId y = function.add_value("y", {{DType::kFp16, {rows, 32}}});
  function.body = {{x}, {{"linear", {{"x", {x}}, {"weight", {function.add_constant(weights)}}}, {y}}}, {y}};
  CopyBudget budget{bytes};
  budget_copies(function, "test", budget, precision);
  return kernels::may_prepack(*weights, kernels::Prepack::kInt4Gemv);
}

TEST(BudgetCopies, InterleavesOnlyWeightsThatMeetFewRows) {
  const auto [layout, bytes, is_urgent] =
      kernels::prepacked_copies(*four_bit_weights(), {.rows = 1, .may_quantize = true})[0];
  if (layout != kernels::Prepack::kInt4Gemv) GTEST_SKIP() << "this CPU has no such kernel";
  EXPECT_TRUE(interleaves(4, false));
  EXPECT_FALSE(interleaves(5, false));
  EXPECT_TRUE(interleaves(kUnknownDim, true));
  EXPECT_FALSE(interleaves(kUnknownDim, false));
  EXPECT_TRUE(interleaves(1, false, bytes));
  EXPECT_FALSE(interleaves(1, false, bytes - 1));
  EXPECT_FALSE(interleaves(1, false, bytes, Precision::kFp32));
}

/// Which of some fp32 convolutions of 32 by 32 channels, with these taps, may have a copy of their filters.
std::vector<bool> prepacks(const std::vector<int64_t>& taps, int64_t bytes) {
  ir::Function function;
  function.opset = 18;
  const ir::ValueId x = function.add_value("x", {{DType::kFp32, {1, 100, 32}}});
  function.body.params = {x};
  std::vector<ConstantPtr> filters;
  for (const int64_t count : taps) {
    const ir::ValueId weight = function.add_constant(filters.emplace_back(test::ramp({32, 32, count})));
    const ir::ValueId y = function.add_value("y", {{DType::kFp32, {1, 101 - count, 32}}});
    function.body.ops.push_back({"nhwc_conv", {{"x", {x}}, {"weight", {weight}}}, {y}});
    function.body.results.push_back(y);
  }
  CopyBudget budget{bytes};
  budget_copies(function, "test", budget, Precision::kAuto);
  std::vector<bool> allowed(filters.size());
  for (size_t i = 0; i < filters.size(); ++i) allowed[i] = kernels::may_prepack(*filters[i], kernels::Prepack::kGemm);
  return allowed;
}

TEST(BudgetCopies, ServesFirstTheFiltersThatNeedACopyAndThenTheSmallest) {
  constexpr int64_t kTap = int64_t{32} * 32 * 4;
  EXPECT_EQ(prepacks({1, 5, 3}, 9 * kTap), (std::vector{true, true, true}));
  EXPECT_EQ(prepacks({1, 5, 3}, 8 * kTap), (std::vector{false, true, true}));
  EXPECT_EQ(prepacks({5, 3}, 7 * kTap), (std::vector{false, true}));
}

}  // namespace
}  // namespace milrun::passes
