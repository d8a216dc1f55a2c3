// The parameters of linear, matmul, einsum, convolution and attention.
#include <cmath>

#include "support/errors.h"
#include "support/op_runner.h"

namespace milrun::ops {
namespace {

using test::expect_result;
using test::floats;
using test::ints;
using test::ramp;
using test::run_op;

TEST(Linear, TakesAnyRankAndAnOptionalBias) {
  const ConstantPtr weight = floats({2, 3}, {1, 0, 0, 1, 1, 1});
  expect_result(run_op("linear", {{"x", ramp({3})}, {"weight", weight}}), {2}, {0, 3});
  expect_result(run_op("linear", {{"x", ramp({2, 1, 3})}, {"weight", weight}, {"bias", floats({2}, {10, 20})}}),
                {2, 1, 2}, {10, 23, 13, 32});
  expect_result(run_op("linear", {{"x", ints({1}, {4097})}, {"weight", ints({1, 1}, {4097})}, {"bias", ints({2})}}),
                {1}, {16785411}, 0);
  EXPECT_ERROR(run_op("linear", {{"x", ramp({2})}, {"weight", weight}}), "the weight must be [?, 2]");
  EXPECT_ERROR(run_op("linear", {{"x", ramp({3})}, {"weight", weight}, {"bias", ramp({3})}}),
               "the bias has shape [3]; expected [2]");
}

TEST(Linear, MixesIntegersAndFloats) {
  const ConstantPtr fractions = floats({1, 2}, {0.5, 1.25});
  const ConstantPtr whole = ints({1, 2}, {3, -5});
  expect_result(run_op("linear", {{"x", fractions}, {"weight", whole}, {"bias", ints({1})}}), {1, 1}, {-3.75});
  expect_result(run_op("linear", {{"x", whole}, {"weight", fractions}, {"bias", floats({1}, {0.5})}}), {1, 1}, {-4});
  expect_result(run_op("linear", {{"x", whole}, {"weight", floats({1, 2}, {1e30, 0})}}), {1, 1}, {INT32_MAX}, 0);
  expect_result(run_op("matmul", {{"x", fractions}, {"y", whole}, {"transpose_y", true}}), {1, 1}, {-4.75});
  EXPECT_ERROR(run_op("linear", {{"x", fractions}, {"weight", fractions}, {"bias", ints({1})}}),
               "the weight is fp32 and the bias int32");
}

TEST(Matmul, TransposesBroadcastsAndTakesVectors) {
  expect_result(run_op("matmul", {{"x", ramp({2, 2})}, {"y", ramp({2, 2})}}), {2, 2}, {2, 3, 6, 11});
  expect_result(run_op("matmul", {{"x", ramp({2, 2})}, {"y", ramp({2, 2})}, {"transpose_x", true}}), {2, 2},
                {4, 6, 6, 10});
  expect_result(run_op("matmul", {{"x", ramp({2, 2})}, {"y", ramp({2, 2})}, {"transpose_y", true}}), {2, 2},
                {1, 3, 3, 13});
  expect_result(run_op("matmul", {{"x", ramp({2, 1, 1, 2})}, {"y", ramp({2, 2, 1})}}), {2, 2, 1, 1}, {1, 3, 3, 13});
  expect_result(run_op("matmul", {{"x", ramp({3})}, {"y", ramp({3, 2})}}), {2}, {10, 13});
  expect_result(run_op("matmul", {{"x", ramp({2, 3})}, {"y", ramp({3})}}), {2}, {5, 14});
  expect_result(run_op("matmul", {{"x", ramp({3})}, {"y", ramp({3})}}), {}, {5});
  expect_result(run_op("matmul", {{"x", ramp({2, 0})}, {"y", ramp({0, 1})}}), {2, 1}, {0, 0});
}

TEST(Einsum, MultipliesPerHead) {
  const auto einsum = [](const Shape& x, const Shape& y, const char* equation) {
    return run_op("einsum", {{"values", {ramp(x), ramp(y)}}, {"equation", equation}});
  };
  expect_result(einsum({1, 1, 2, 2}, {1, 2, 2, 1}, "nchw,nwhu->nchu"), {1, 1, 2, 1}, {2, 11});
  expect_result(einsum({2, 1, 2}, {2, 2, 1}, "ijk,kjl->ijl"), {2, 2, 1}, {2, 3, 6, 11});
  expect_result(einsum({2, 1, 1}, {3, 1, 1}, "chw,whu->chu"), {2, 1, 1}, {0, 3});
  EXPECT_ERROR(einsum({2, 2, 2}, {2, 2, 2}, "abc,abd->acd"), "is not of the form");
}

TEST(Conv, PadsStridesAndDilates) {
  const auto conv = [](std::vector<test::Given> operands) {
    operands.insert(operands.end(), {{"x", floats({1, 1, 4}, {1, 2, 3, 4})}, {"weight", floats({1, 1, 2}, {1, 10})}});
    return run_op("conv", operands);
  };
  expect_result(conv({{"pad", ints({5, 5})}}), {1, 1, 3}, {21, 32, 43});
  expect_result(conv({{"pad_type", "same"}}), {1, 1, 4}, {21, 32, 43, 4});
  expect_result(conv({{"pad_type", "same_lower"}}), {1, 1, 4}, {10, 21, 32, 43});
  expect_result(
      conv({{"pad_type", "custom"}, {"pad", ints({1, 1})}, {"strides", ints({2})}, {"bias", floats({1}, {100})}}),
      {1, 1, 3}, {110, 132, 104});
  expect_result(conv({{"dilations", ints({2})}}), {1, 1, 2}, {31, 42});
  EXPECT_ERROR(conv({{"dilations", ints({4})}}), "too small for a kernel that spans 5");
  EXPECT_ERROR(conv({{"strides", ints({0})}}), "'strides' has the value 0");
  EXPECT_ERROR(conv({{"groups", 2}}), "cannot be split into 2 groups");
}

TEST(ConvTranspose, PadsAndTakesAnOutputShape) {
  const auto conv = [](std::vector<test::Given> operands) {
    operands.insert(
        operands.end(),
        {{"x", floats({1, 1, 2}, {1, 2})}, {"weight", floats({1, 1, 3}, {1, 10, 100})}, {"strides", ints({2})}});
    return run_op("conv_transpose", operands);
  };
  expect_result(conv({}), {1, 1, 5}, {1, 10, 102, 20, 200});
  expect_result(conv({{"pad_type", "same"}}), {1, 1, 4}, {1, 10, 102, 20});
  expect_result(conv({{"pad_type", "same"}, {"output_shape", ints({1, 1, 3})}}), {1, 1, 3}, {10, 102, 20});
  expect_result(conv({{"pad_type", "custom"}, {"pad", ints({2, 1})}}), {1, 1, 2}, {102, 20});
}

TEST(ScaledDotProductAttention, ScalesByTheRootOfTheFeaturesAndMasks) {
  const auto attend = [](std::vector<test::Given> operands) {
    operands.insert(operands.end(), {{"query", floats({1, 1, 4}, {2, 0, 0, 0})},
                                     {"key", floats({1, 2, 4}, {1, 0, 0, 0, 0, 0, 0, 0})},
                                     {"value", floats({1, 2, 1}, {1, 0})}});
    return run_op("scaled_dot_product_attention", operands);
  };
  expect_result(attend({}), {1, 1, 1}, {1 / (1 + std::exp(-1))});
  expect_result(attend({{"attn_mask", floats({1, 2}, {0, 1})}}), {1, 1, 1}, {0.5});
  expect_result(attend({{"attn_mask", test::bools({1, 2}, {0, 1})}}), {1, 1, 1}, {0});
  EXPECT_ERROR(attend({{"attn_mask", ramp({1, 3})}}), "[1, 3]");
}

}  // namespace
}  // namespace milrun::ops
