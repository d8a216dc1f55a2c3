// The parameters of the reductions, the norms and the random ops.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "support/errors.h"
#include "support/op_runner.h"

namespace milrun::test {
namespace {

TEST(ReductionOps, EachOnFloatsAndIntegers) {
  const std::pair<const char*, double> cases[] = {{"reduce_sum", 11},
                                                  {"reduce_mean", 11.0 / 3},
                                                  {"reduce_log_sum", std::log(11)},
                                                  {"reduce_sum_square", 169},
                                                  {"reduce_l2_norm", 13},
                                                  {"reduce_l1_norm", 19},
                                                  {"reduce_prod", -144},
                                                  {"reduce_max", 12},
                                                  {"reduce_min", -4},
                                                  {"reduce_log_sum_exp", 12.0001235},
                                                  {"reduce_argmax", 1},
                                                  {"reduce_argmin", 2}};
  for (const auto& [kind, expected] : cases) {
    SCOPED_TRACE(kind);
    expect_result(run_op(kind, {{"x", floats({3}, {3, 12, -4})}}), {}, {expected}, 1e-6);
    expect_result(run_op(kind, {{"x", ints({3, 12, -4})}}), {}, {std::trunc(expected)}, 0);
  }
  expect_result(run_op("reduce_sum", {{"x", ints({16777216, 1})}}), {}, {16777217}, 0);
  expect_result(run_op("reduce_log_sum_exp", {{"x", floats({2}, {1000, 1000})}}), {}, {1000 + M_LN2}, 1e-7);
}

TEST(ReductionOps, Axes) {
  const Given x{"x", ramp({2, 2, 3})};
  expect_result(run_op("reduce_sum", {x, {"axes", ints({-1, 0})}}), {2}, {24, 42});
  expect_result(run_op("reduce_max", {x, {"axes", ints({1})}, {"keep_dims", true}}), {2, 1, 3}, {3, 4, 5, 9, 10, 11});
  expect_result(run_op("reduce_sum", {{"x", ramp({2, 0})}, {"axes", ints({1})}}), {2}, {0, 0});
  const Result best = run_op("reduce_argmax", {x, {"axis", 0}, {"keep_dims", true}, {"output_dtype", "uint16"}});
  expect_result(best, {1, 2, 3}, {1, 1, 1, 1, 1, 1});
  EXPECT_EQ(best.dtype, DType::kUint16);
  EXPECT_ERROR(run_op("reduce_sum", {x, {"axes", ints({3})}}), "axis");
  EXPECT_ERROR(run_op("reduce_argmin", {{"x", ramp({2, 0})}}), "nothing to choose from");
  EXPECT_ERROR(run_op("reduce_argmin", {{"x", ramp({65537})}, {"output_dtype", "uint16"}}), "too many for uint16");
}

TEST(ReductionOps, Cumsum) {
  expect_result(run_op("cumsum", {{"x", ramp({2, 2})}}), {2, 2}, {0, 1, 2, 4});
  expect_result(
      run_op("cumsum", {{"x", ints({1, 3}, {5, 1, 16777216})}, {"axis", -1}, {"exclusive", true}, {"reverse", true}}),
      {1, 3}, {16777217, 16777216, 0}, 0);
}

TEST(NormOps, Softmax) {
  const Given x{"x", floats({2, 2}, {0, std::log(3.0F), 0, -INFINITY})};
  expect_result(run_op("softmax", {x}), {2, 2}, {0.25, 0.75, 1, 0});
  expect_result(run_op("softmax", {x, {"axis", 0}}), {2, 2}, {0.5, 1, 0.5, 0});
}

TEST(NormOps, LayerAndInstanceNorm) {
  const Given x{"x", floats({1, 2, 2}, {0, 6, 6, 0})};
  const Given gamma{"gamma", floats({2}, {5, 10})};
  const Given beta{"beta", floats({2}, {1, 2})};
  const Given epsilon{"epsilon", 16.0};
  expect_result(run_op("layer_norm", {x}), {1, 2, 2}, {-1, 1, 1, -1});
  expect_result(run_op("layer_norm", {x, {"axes", ints({-1})}, gamma, beta, epsilon}), {1, 2, 2}, {-2, 8, 4, -4});
  expect_result(run_op("layer_norm", {x, {"axes", ints({1})}, gamma, epsilon}), {1, 2, 2}, {-3, 3, 6, -6});
  expect_result(run_op("layer_norm", {{"x", floats({2}, {0, 0.002F})}}), {2}, {-1 / std::sqrt(11), 1 / std::sqrt(11)});
  expect_result(run_op("instance_norm", {x, gamma, beta, epsilon}), {1, 2, 2}, {-2, 4, 8, -4});
  EXPECT_ERROR(run_op("layer_norm", {x, gamma}), "'gamma' has shape [2]; expected 4 values");
  EXPECT_ERROR(run_op("instance_norm", {x, {"beta", ramp({3})}}), "'beta' has shape [3]");
}

TEST(NormOps, BatchNorm) {
  const std::vector<Given> operands = {
      {"x", ramp({1, 2, 2})}, {"mean", floats({2}, {1, 2})}, {"variance", floats({2}, {3, 15})}, {"epsilon", 1.0}};
  expect_result(run_op("batch_norm", operands), {1, 2, 2}, {-0.5, 0, 0, 0.25});
  std::vector<Given> scaled = operands;
  scaled.insert(scaled.end(), {{"gamma", floats({2}, {2, 8})}, {"beta", floats({2}, {10, 20})}});
  expect_result(run_op("batch_norm", scaled), {1, 2, 2}, {9, 10, 20, 22});
}

TEST(NormOps, L2AndLocalResponseNorm) {
  expect_result(run_op("l2_norm", {{"x", floats({2, 1, 2, 1}, {3, 4, 0, 0.001F})}}), {2, 1, 2, 1},
                {0.6, 0.8, 0, M_SQRT1_2});
  EXPECT_ERROR(run_op("l2_norm", {{"x", ramp({2, 2})}}), "expected at least 3 axes");
  // An even window reaches further down than up.
  const Given x{"x", floats({3, 1, 1}, {1, 2, 3})};
  expect_result(run_op("local_response_norm", {x, {"size", 2}, {"alpha", 2.0}, {"beta", 1.0}, {"k", 3.0}}), {3, 1, 1},
                {1.0 / 4, 2.0 / 8, 3.0 / 16});
  const auto by_default = [](double value, double squares) { return value / std::pow(1 + 1e-4 / 3 * squares, 0.75); };
  expect_result(run_op("local_response_norm", {x, {"size", 3}}), {3, 1, 1},
                {by_default(1, 5), by_default(2, 14), by_default(3, 13)}, 1e-6);
  EXPECT_ERROR(run_op("local_response_norm", {x, {"size", 0}}), "'size' is 0");
}

constexpr int kSamples = 20000;

double share_below(const Result& result, double limit) {
  return static_cast<double>(std::ranges::count_if(result.values, [&](double x) { return x < limit; })) / kSamples;
}

TEST(RandomOps, FollowTheirDistributions) {
  constexpr double kSlack = 0.015;  // four standard errors
  const Given shape{"shape", ints({2, kSamples / 2})};
  const Given seed{"seed", 1};
  const Result uniform = run_op("random_uniform", {shape, seed, {"low", -1.0}, {"high", 3.0}});
  EXPECT_EQ(uniform.shape, (std::vector<int64_t>{2, kSamples / 2}));
  EXPECT_EQ(share_below(uniform, -1), 0);
  EXPECT_NEAR(share_below(uniform, 0), 0.25, kSlack);
  EXPECT_EQ(share_below(uniform, 3), 1);
  const Result normal = run_op("random_normal", {shape, seed, {"mean", 5.0}, {"stddev", 2.0}});
  EXPECT_NEAR(share_below(normal, 3), 0.1587, kSlack);
  EXPECT_NEAR(share_below(normal, 9), 0.9772, kSlack);
  EXPECT_NEAR(share_below(run_op("random_bernoulli", {shape, seed, {"prob", 0.2}}), 1), 0.8, kSlack);
  for (const auto& [mode, x] :
       {std::pair{"probs", floats({3}, {2, 0, 6})}, {"logits", floats({3}, {500, -INFINITY, 500 + std::log(3.0F)})}}) {
    const Result drawn = run_op("random_categorical", {{"x", x}, {"mode", mode}, {"size", kSamples}, seed});
    EXPECT_NEAR(share_below(drawn, 1), 0.25, kSlack);
    EXPECT_EQ(share_below(drawn, 2), share_below(drawn, 1));
    EXPECT_EQ(share_below(drawn, 3), 1);
  }
}

TEST(RandomOps, FollowTheirSeed) {
  const auto draw = [](int seed) { return run_op("random_normal", {{"shape", ints({8})}, {"seed", seed}}).values; };
  EXPECT_EQ(draw(0), draw(0));
  EXPECT_NE(draw(0), draw(1));
  EXPECT_NE(draw(-1), draw(-1));
}

TEST(RandomOps, OddOperands) {
  expect_result(run_op("random_categorical", {{"x", floats({2, 2}, {0, INFINITY, NAN, 1})}}), {2, 1}, {1, NAN});
  EXPECT_ERROR(run_op("random_categorical", {{"x", ramp({2, 0})}}), "no classes");
  EXPECT_ERROR(run_op("random_uniform", {{"shape", ints({-2})}}), "negative size");
}

}  // namespace
}  // namespace milrun::test
