#include <gtest/gtest.h>

#include "ops/evaluate.h"
#include "support/errors.h"
#include "support/op_runner.h"

namespace milrun::test {
namespace {

using enum DType;

/// The results in stored form, so that they can feed another op.
std::vector<ConstantPtr> fold_constexpr(const std::string& kind, const std::vector<Given>& operands) {
  ir::Function function;
  function.opset = 18;
  ir::Op op{kind};
  for (const Given& given : operands) op.set_arg(given.name, function.add_constant(given.values.front()));
  std::vector<ConstantPtr> results;
  for (const ops::Evaluated& result : ops::evaluate(op, function)) results.push_back(result.constant);
  return results;
}

Result densify(const std::vector<ConstantPtr>& sparse) {
  return run_op("constexpr_sparse_to_dense", {{"mask", sparse.at(0)}, {"nonzero_data", sparse.at(1)}});
}

TEST(Compressed, ScaleAndZeroPointAreEachAScalarOrAVector) {
  const auto run = [](const ConstantPtr& zero_point, const ConstantPtr& scale, int axis) {
    return run_op("constexpr_affine_dequantize",
                  {{"quantized_data", typed(kInt8, {2, 3}, {1, 2, 3, -4, 5, 6})},
                   {"zero_point", zero_point},
                   {"scale", scale},
                   {"axis", axis}},
                  16);
  };
  expect_result(run(typed(kInt8, {}, {1}), floats({}, {2}), 0), {2, 3}, {0, 2, 4, -10, 8, 10});
  expect_result(run(typed(kInt8, {}, {1}), floats({2}, {2, 3}), 0), {2, 3}, {0, 2, 4, -15, 12, 15});
  expect_result(run(typed(kInt8, {3}, {1, 2, 3}), typed(kFp16, {}, {2}), -1), {2, 3}, {0, 0, 0, -10, 6, 6});
  EXPECT_ERROR(run(typed(kInt8, {}, {1}), floats({3}, {1, 2, 3}), 0),
               "'scale' has shape [3]; expected a scalar or [2]");
}

TEST(Compressed, BlocksShareAScaleAndMustDivideTheData) {
  const Given data{"data", typed(kInt4, {2, 4}, {-8, 7, 1, 2, 3, 4, 5, 6})};
  const std::string op = "constexpr_blockwise_shift_scale";
  expect_result(run_op(op, {data, {"scale", floats({1, 2}, {2, 10})}, {"offset", typed(kInt4, {1, 2}, {-1, 1})}}),
                {2, 4}, {-14, 16, 0, 10, 8, 10, 40, 50});
  EXPECT_ERROR(run_op(op, {data, {"scale", ramp({1, 3})}}), "3 blocks on axis 1");
  EXPECT_ERROR(run_op(op, {data, {"scale", ramp({0, 1})}}), "0 blocks on axis 0");
  EXPECT_ERROR(run_op(op, {data, {"scale", ramp({2})}}), "needs rank 2");
  EXPECT_ERROR(run_op(op, {data, {"scale", ramp({1, 2})}, {"offset", ramp({2, 1})}}), "expected that of 'scale'");
}

TEST(Compressed, CastKeepsItsSourceInPlace) {
  const ConstantPtr source = typed(kFp16, {2}, {0.5, -3});
  const std::vector<Given> operands{{"source_val", source}, {"output_dtype", "fp32"}};
  EXPECT_EQ(fold_constexpr("constexpr_cast", operands).at(0)->as<Affine>()->data, source);
  EXPECT_EQ(run_op("constexpr_cast", operands).dtype, kFp32);
  expect_result(run_op("constexpr_cast", operands), {2}, {0.5, -3});
}

TEST(Compressed, PackedOperandsTakeTheirShapeFromAnother) {
  const Given shape{"shape", typed(kUint32, {2}, {1, 5})};
  const Given indices{"indices", typed(kUint8, {2}, {0b00'10'01'11, 0b10})};
  expect_result(run_op("constexpr_lut_to_dense", {indices, {"lut", floats({4}, {5, 6, 7, 8})}, shape}, 16), {1, 5},
                {8, 6, 7, 5, 7});
  EXPECT_ERROR(run_op("constexpr_lut_to_dense", {indices, {"lut", ramp({16})}, shape}, 16), "pack into uint8 [3]");
  EXPECT_ERROR(run_op("constexpr_lut_to_dense", {indices, {"lut", ramp({6})}, shape}, 16), "'lut' has shape [6]");
  const Given mask{"mask", typed(kUint8, {1}, {0b10010})};
  expect_result(run_op("constexpr_sparse_to_dense", {mask, {"nonzero_data", floats({2}, {3, 4})}, shape}, 16), {1, 5},
                {0, 3, 0, 0, 4});
  EXPECT_ERROR(run_op("constexpr_sparse_to_dense", {mask, {"nonzero_data", ramp({1})}, shape}, 16),
               "the mask has 2 ones");
}

TEST(Compressed, TablesServeBlocksAndHoldVectors) {
  const std::string op = "constexpr_lut_to_dense";
  const Given indices{"indices", typed(kUint1, {2, 2}, {0, 1, 1, 1})};
  expect_result(run_op(op, {indices, {"lut", ramp({2, 1, 2, 1})}}), {2, 2}, {0, 1, 3, 3});
  expect_result(run_op(op, {indices, {"lut", ramp({1, 1, 2, 2})}, {"vector_axis", 0}}), {4, 2},
                {0, 2, 1, 3, 2, 2, 3, 3});
  expect_result(run_op(op, {indices, {"lut", ramp({1, 1, 2, 2})}, {"vector_axis", -1}}), {2, 4},
                {0, 1, 2, 3, 2, 3, 2, 3});
  EXPECT_ERROR(run_op(op, {indices, {"lut", ramp({1, 1, 2, 2})}}), "'vector_axis' is needed");
  EXPECT_ERROR(run_op(op, {indices, {"lut", ramp({1, 1, 4, 1})}}), "uint1 indices need 2");
  EXPECT_ERROR(run_op(op, {{"indices", typed(kInt4, {1}, {-1})}, {"lut", ramp({1, 16, 1})}}),
               "expected an unsigned type");
}

TEST(Compressed, SparseOpsFeedOneAnother) {
  const ConstantPtr mask = typed(kUint1, {2, 3}, {1, 0, 1, 0, 1, 1});
  const Given indices{"indices_nonzero_data", typed(kUint1, {4}, {1, 0, 0, 1})};
  const auto looked_up = fold_constexpr(
      "constexpr_lut_to_sparse", {{"indices_mask", mask}, indices, {"lut", typed(kInt8, {2, 1, 2, 1}, {2, 3, 4, 5})}});
  expect_result(densify(looked_up), {2, 3}, {3, 0, 2, 0, 4, 5});
  const auto scaled =
      fold_constexpr("constexpr_sparse_blockwise_shift_scale", {{"data_mask", looked_up[0]},
                                                                {"nonzero_data", looked_up[1]},
                                                                {"scale", floats({1, 3}, {1, 10, 100})},
                                                                {"offset", typed(kInt8, {1, 3}, {1, 1, 1})}});
  expect_result(densify(scaled), {2, 3}, {2, 0, 100, 0, 30, 400});
  EXPECT_EQ(scaled[1]->stored_size(), 1 + 1 + 4 + 12 + 3);
  const auto vectors = fold_constexpr(
      "constexpr_lut_to_sparse",
      {{"indices_mask", mask}, indices, {"lut", floats({1, 1, 2, 2}, {2, 3, 4, 5})}, {"vector_axis", 0}});
  expect_result(densify(vectors), {4, 3}, {4, 0, 2, 5, 0, 3, 0, 2, 4, 0, 3, 5});
  EXPECT_ERROR(densify({typed(kUint8, {1}, {1}), ramp({1})}), "expected a plain uint1 constant");
}

TEST(Compressed, EndlessNestingIsRefused) {
  const auto nest = [] {
    ConstantPtr value = ramp({1});
    for (int i = 0; i < 100; ++i)
      value = fold_constexpr("constexpr_blockwise_shift_scale", {{"data", value}, {"scale", value}}).at(0);
  };
  EXPECT_ERROR(nest(), "nested parts");
}

}  // namespace
}  // namespace milrun::test
