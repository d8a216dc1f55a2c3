// The parameters and types of the element-wise ops. The kernel tests cover accuracy and layouts.
#include <gtest/gtest.h>

#include <cmath>

#include "support/errors.h"
#include "support/op_runner.h"

namespace milrun::test {
namespace {

const std::vector<float> kX = {-3, -0.75F, 0, 0.5F, 1, 2.5F, 7};

void expect_function(const char* kind, std::vector<Given> operands, double (*reference)(double)) {
  SCOPED_TRACE(kind);
  operands.emplace_back("x", floats({7}, kX));
  std::vector<double> expected(kX.size());
  std::ranges::transform(kX, expected.begin(), reference);
  expect_result(run_op(kind, operands), {7}, expected, 1e-6);
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

TEST(ElementwiseOps, Functions) {
  const std::pair<const char*, double (*)(double)> functions[] = {
      {"abs", std::abs},   {"acos", std::acos},       {"asin", std::asin},   {"atan", std::atan}, {"atanh", std::atanh},
      {"ceil", std::ceil}, {"cos", std::cos},         {"cosh", std::cosh},   {"erf", std::erf},   {"exp", std::exp},
      {"exp2", std::exp2}, {"floor", std::floor},     {"sin", std::sin},     {"sinh", std::sinh}, {"sqrt", std::sqrt},
      {"tan", std::tan},   {"round", std::nearbyint}, {"sigmoid", logistic}, {"tanh", std::tanh}};
  for (const auto& [kind, reference] : functions) expect_function(kind, {}, reference);
  expect_function("sign", {}, [](double x) { return x == 0 ? 0 : std::copysign(1, x); });
  expect_function("square", {}, [](double x) { return x * x; });
  expect_function("clip", {{"alpha", -1.0}, {"beta", 2.0}}, [](double x) { return std::clamp(x, -1.0, 2.0); });
  expect_function("threshold", {{"alpha", 0.7}}, [](double x) { return std::max(x, 0.7); });
}

TEST(ElementwiseOps, Epsilons) {
  expect_function("inverse", {}, [](double x) { return 1 / (x + 1e-4); });
  expect_function("inverse", {{"epsilon", 0.25}}, [](double x) { return 1 / (x + 0.25); });
  expect_function("rsqrt", {}, [](double x) { return 1 / std::sqrt(x + 1e-12); });
  expect_function("rsqrt", {{"epsilon", 3.0}}, [](double x) { return 1 / std::sqrt(x + 3); });
  expect_function("log", {}, [](double x) { return std::log(x + 0x1p-149); });
  expect_function("log", {{"epsilon", 0.75}}, [](double x) { return std::log(x + 0.75); });
}

TEST(ElementwiseOps, Activations) {
  const Given alpha{"alpha", 0.5};
  const Given beta{"beta", 0.75};
  expect_function("relu", {}, [](double x) { return std::max(x, 0.0); });
  expect_function("relu6", {}, [](double x) { return std::clamp(x, 0.0, 6.0); });
  expect_function("silu", {}, [](double x) { return x * logistic(x); });
  expect_function("softplus", {}, [](double x) { return std::log1p(std::exp(x)); });
  expect_function("softsign", {}, [](double x) { return x / (1 + std::abs(x)); });
  expect_function("elu", {alpha}, [](double x) { return x > 0 ? x : std::expm1(x) / 2; });
  expect_function("leaky_relu", {alpha}, [](double x) { return x > 0 ? x : x / 2; });
  expect_function("thresholded_relu", {alpha}, [](double x) { return x >= 0.5 ? x : 0; });
  expect_function("clamped_relu", {alpha, beta}, [](double x) { return std::min(x > 0 ? x : x / 2, 0.75); });
  expect_function("linear_activation", {alpha, beta}, [](double x) { return x / 2 + 0.75; });
  expect_function("sigmoid_hard", {alpha, beta}, [](double x) { return std::clamp(x / 2 + 0.75, 0.0, 1.0); });
  expect_function("scaled_tanh", {alpha, beta}, [](double x) { return std::tanh(x * 0.75) / 2; });
  expect_function("gelu", {}, [](double x) { return x * std::erfc(-x * M_SQRT1_2) / 2; });
  expect_function("gelu", {{"mode", "TANH_APPROXIMATION"}},
                  [](double x) { return x * (1 + std::tanh(std::sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2; });
  expect_function("gelu", {{"mode", "SIGMOID_APPROXIMATION"}}, [](double x) { return x * logistic(1.702 * x); });
  EXPECT_ERROR(run_op("gelu", {{"x", 1.0}, {"mode", "FAST"}}), "'mode' is 'FAST'");
}

TEST(ElementwiseOps, ParametersPerChannel) {
  const Given x{"x", floats({1, 2, 2}, {-1, 1, -2, 200})};
  const Given alpha{"alpha", floats({2}, {0.5F, 3})};
  expect_result(run_op("prelu", {x, alpha}), {1, 2, 2}, {-0.5, 1, -6, 200});
  expect_result(run_op("softplus_parametric", {x, alpha, {"beta", floats({2}, {0, 2})}}), {1, 2, 2},
                {M_LN2 / 2, M_LN2 / 2, 3 * std::log1p(std::exp(-4)), 1200});
  EXPECT_ERROR(run_op("prelu", {x, {"alpha", ramp({3})}}), "'alpha' has shape [3]");
}

TEST(ElementwiseOps, BinaryOpsOnFloatsAndIntegers) {
  const std::pair<const char*, std::vector<double>> cases[] = {
      {"add", {-5, 4, 9}},    {"sub", {-9, 0, 5}},         {"mul", {-14, 4, 14}},  {"floor_div", {-4, 1, 3}},
      {"mod", {1, 0, 1}},     {"pow", {49, 4, 49}},        {"maximum", {2, 2, 7}}, {"minimum", {-7, 2, 2}},
      {"equal", {0, 1, 0}},   {"not_equal", {1, 0, 1}},    {"less", {1, 0, 0}},    {"less_equal", {1, 1, 0}},
      {"greater", {0, 0, 1}}, {"greater_equal", {0, 1, 1}}};
  for (const auto& [kind, expected] : cases) {
    SCOPED_TRACE(kind);
    expect_result(run_op(kind, {{"x", floats({3}, {-7, 2, 7})}, {"y", floats({1, 1}, {2})}}), {1, 3}, expected);
    expect_result(run_op(kind, {{"x", ints({-7, 2, 7})}, {"y", ints({2, 2, 2})}}), {3}, expected);
    expect_result(run_op(kind, {{"x", ints({-7, 2, 7})}, {"y", 2.0}}), {3}, expected);
  }
  expect_result(run_op("real_div", {{"x", ramp({2, 1})}, {"y", ramp({3})}}), {2, 3}, {NAN, 0, 0, INFINITY, 1, 0.5});
  expect_result(run_op("real_div", {{"x", ints({-7, 7})}, {"y", 2}}), {2}, {-3, 3});
  expect_result(run_op("add", {{"x", 16777216}, {"y", 1}}), {}, {16777217}, 0);
  expect_result(run_op("not_equal", {{"x", double{NAN}}, {"y", double{NAN}}}), {}, {1});
  EXPECT_EQ(run_op("less", {{"x", 1.0}, {"y", 2.0}}).dtype, DType::kBool);
  EXPECT_ERROR(run_op("add", {{"x", ramp({2})}, {"y", ramp({3})}}), "[3]");
}

TEST(ElementwiseOps, ConstantPowers) {
  for (const double exponent : {-8.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 7.0, 9.0}) {
    std::vector<double> expected(kX.size());
    std::ranges::transform(kX, expected.begin(), [&](double x) { return std::pow(x, exponent); });
    expect_result(run_op("pow", {{"x", floats({7}, kX)}, {"y", exponent}}), {7}, expected, 1e-6);
  }
  expect_result(run_op("pow", {{"x", floats({2}, {-0.0F, 0x1p-140F})}, {"y", -0.5}}), {2}, {INFINITY, 0x1p70});
}

TEST(ElementwiseOps, UnaryOpsOnIntegers) {
  const Given x{"x", ints({-4097, 0, 30})};
  expect_result(run_op("abs", {x}), {3}, {4097, 0, 30}, 0);
  expect_result(run_op("sign", {x}), {3}, {-1, 0, 1}, 0);
  expect_result(run_op("square", {x}), {3}, {16785409, 0, 900}, 0);
  expect_result(run_op("exp2", {x}), {3}, {0, 1, 1 << 30}, 0);
  expect_result(run_op("threshold", {x, {"alpha", 3}}), {3}, {3, 3, 30}, 0);
  expect_result(run_op("clip", {x, {"alpha", -1}, {"beta", 3}}), {3}, {-1, 0, 3}, 0);
}

TEST(ElementwiseOps, LogicAndSelect) {
  const Given x{"x", bools({2, 1}, {0, 1})};
  const Given y{"y", bools({2}, {0, 1})};
  expect_result(run_op("logical_and", {x, y}), {2, 2}, {0, 0, 0, 1});
  expect_result(run_op("logical_or", {x, y}), {2, 2}, {0, 1, 1, 1});
  expect_result(run_op("logical_xor", {x, y}), {2, 2}, {0, 1, 1, 0});
  expect_result(run_op("logical_not", {x}), {2, 1}, {1, 0});
  expect_result(run_op("select", {{"cond", x.values}, {"a", floats({2}, {5, 6})}, {"b", double{-INFINITY}}}), {2, 2},
                {-INFINITY, -INFINITY, 5, 6});
}

TEST(ElementwiseOps, Cast) {
  const std::pair<const char*, std::vector<double>> cases[] = {
      {"int32", {-1, 0, 200, 70000}}, {"int16", {-1, 0, 200, 4464}}, {"uint16", {65535, 0, 200, 4464}},
      {"int8", {-1, 0, -56, 112}},    {"uint8", {255, 0, 200, 112}}, {"bool", {1, 0, 1, 1}}};
  for (const auto& [dtype, expected] : cases) {
    for (const ConstantPtr& x : {floats({4}, {-1.7F, -0.0F, 200.9F, 70000}), ints({-1, 0, 200, 70000})}) {
      const Result result = run_op("cast", {{"x", x}, {"dtype", dtype}});
      EXPECT_EQ(to_string(result.dtype), dtype);
      expect_result(result, {4}, expected, 0);
    }
  }
  expect_result(run_op("cast", {{"x", typed(DType::kInt8, {1}, {-2})}, {"dtype", "uint16"}}), {1}, {65534}, 0);
  expect_result(run_op("cast", {{"x", typed(DType::kUint8, {1}, {200})}, {"dtype", "int16"}}), {1}, {200}, 0);
  expect_result(run_op("cast", {{"x", bools({2}, {1, 0})}, {"dtype", "fp16"}}), {2}, {1, 0}, 0);
  expect_result(run_op("cast", {{"x", 70000.5}, {"dtype", "fp16"}}), {}, {70000.5}, 0);
  EXPECT_ERROR(run_op("cast", {{"x", 1}, {"dtype", "int4"}}), "'dtype' is 'int4'");
}

TEST(ElementwiseOps, Quantization) {
  const Given input{"input", floats({2, 2}, {-1000, 1.25F, 3, 1000})};
  const Given scales{"scale", floats({2}, {0.5F, 2})};
  const Given zeros{"zero_point", typed(DType::kUint8, {2}, {10, 20})};
  expect_result(run_op("quantize", {input, {"scale", 0.5}, {"output_dtype", "int8"}}), {2, 2}, {-128, 2, 6, 127});
  expect_result(run_op("quantize", {input, scales, zeros, {"axis", 0}, {"output_dtype", "uint8"}}), {2, 2},
                {0, 12, 22, 255});
  const Given levels{"input", typed(DType::kUint8, {2, 2}, {0, 12, 22, 255})};
  expect_result(run_op("dequantize", {levels, {"scale", 0.5}}), {2, 2}, {0, 6, 11, 127.5});
  expect_result(run_op("dequantize", {levels, scales, zeros, {"axis", -1}}), {2, 2}, {-5, -16, 6, 470});
  EXPECT_ERROR(run_op("dequantize", {levels, scales}), "'axis' is missing");
  EXPECT_ERROR(run_op("dequantize", {levels, {"scale", ramp({3})}, {"axis", 1}}), "'scale' has shape [3]");
}

}  // namespace
}  // namespace milrun::test
