// The passes that make stages of a layer's epilogue, and the activations that become such stages.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>

#include "support/programs.h"

namespace milrun::test {
namespace {

using testing::HasSubstr;
using testing::Not;

/// `body` makes `y` out of `a`, which is [3, 20]. The results must be the same with a linear layer before it and
/// without one, where `a` holds infinities too. Returns the ops that the passes leave in both cases.
std::pair<std::string, std::string> alone_and_after_layer(const std::string& body) {
  const Program alone(fmt::format("(f32[3, 20] a, f32[3, 20] z) {{ {} }} -> (y)", body));
  std::vector<float> values{INFINITY, -INFINITY, NAN, -3, 3, 1e30F, -0.0F};
  while (values.size() < 60) values.push_back(static_cast<float>(values.size()) / 4 - 8);
  EXPECT_GE(alone.optimized_snr({{"a", Tensor({3, 20}, values)}}), 110) << body;
  EXPECT_GE(alone.optimized_snr(), 110) << body;
  const Program layer(fmt::format(R"((f32[3, 9] x, f32[3, 20] z) {{
    f32[3, 20] a = linear(x = x, weight = random f32[20, 9]); {} }} -> (y))",
                                  body));
  EXPECT_GE(layer.optimized_snr(), 110) << body;
  return {alone.optimized_ops(), layer.optimized_ops()};
}

std::string hard_swish(const char* gated, const char* threshold = "-3.0") {
  return fmt::format(R"(f32[3, 20] t = thresholded_relu(x = a, alpha = {});
    f32[3, 20] g = sigmoid_hard(x = {}, alpha = 0.16666667, beta = 0.5);
    f32[3, 20] y = mul(x = t, y = g);)",
                     threshold, gated);
}

TEST(FuseHardSwish, FindsBothSpellings) {
  const std::string plain = R"(f32[3, 20] g = sigmoid_hard(x = a, alpha = 0.2, beta = 0.5);
                               f32[3, 20] y = mul(x = g, y = a);)";
  for (const std::string& body : {hard_swish("t"), plain})
    EXPECT_THAT(alone_and_after_layer(body), testing::Pair("hard_swish", "fused_linear")) << body;
}

TEST(FuseHardSwish, LeavesAnotherOperandAndAJump) {
  EXPECT_THAT(alone_and_after_layer(hard_swish("z")).first, Not(HasSubstr("hard_swish")));
  EXPECT_THAT(alone_and_after_layer(hard_swish("t", "-1.0")).second, testing::StartsWith("linear"));
}

std::string fake_quantization(const std::string& type, const std::string& first, const std::string& second) {
  return fmt::format(R"(tensor<{0}, [3, 20]> q = quantize(input = a, output_dtype = "{0}", {1});
                        f32[3, 20] y = dequantize(input = q, {2});)",
                     type, first, second);
}

TEST(FuseFakeQuantization, FindsEachTypeAndZeroPoint) {
  for (const auto& [type, settings] : {std::pair{"int8", "scale = 0.5"},
                                       {"uint8", "scale = 0.015625"},
                                       {"int8", "scale = 0.015625, zero_point = int8(-100)"},
                                       {"uint8", "scale = 0.5, zero_point = uint8(250)"}}) {
    EXPECT_THAT(alone_and_after_layer(fake_quantization(type, settings, settings)),
                testing::Pair("fake_quantize", "fused_linear"))
        << settings;
  }
}

TEST(FuseFakeQuantization, FollowsOtherScalesOfTheSameLevels) {
  EXPECT_EQ(alone_and_after_layer(fake_quantization("int8", "scale = 0.0625", "scale = 0.3")).second, "fused_linear");
  EXPECT_EQ(
      alone_and_after_layer(R"(tensor<int8, [3, 20]> q = quantize(input = a, output_dtype = "int8", scale = 0.125);
    f32[3, 20] p = dequantize(input = q, scale = 0.125);
    f32[3, 20] r = dequantize(input = q, scale = 0.3);
    f32[3, 40] y = concat(values = (p, r), axis = 1);)")
          .first,
      "fake_quantize mul concat");
}

TEST(FuseFakeQuantization, LeavesLevelsThatDifferOrVary) {
  const std::string per_row = "scale = f32[3]([0.5, 0.25, 1]), axis = 0";
  for (const std::string& body :
       {fake_quantization("int8", "scale = 0.5, zero_point = int8(3)", "scale = 0.5"),
        fake_quantization("int8", "scale = -0.5", "scale = -0.5"), fake_quantization("int8", per_row, per_row)}) {
    EXPECT_THAT(alone_and_after_layer(body).first, Not(HasSubstr("fake_quantize"))) << body;
  }
}

TEST(FuseFakeQuantization, GivesTheSameLevelsInTheMicroKernel) {
  // The sums are whole numbers, so that they are exact and many lie halfway between two levels.
  std::vector<float> values{NAN, INFINITY, -INFINITY};
  while (values.size() < 700) values.push_back(static_cast<float>(values.size()) - 350);
  const TensorMap inputs{{"x", Tensor({700, 1}, values)}};
  std::string weights = "[1]";
  for (int i = 1; i < 32; ++i) weights += fmt::format(", [{}]", i % 9 - 4);
  for (const char* clamp : {"identity(x = a)", "relu(x = a)", "clip(x = a, alpha = -37.0, beta = 900.0)"}) {
    for (const char* zero_point : {"0", "-100", "127"}) {
      const Program program(fmt::format(R"((f16[700, 1] x) {{
        f16[700, 32] a = linear(x = x, weight = f16[32, 1]([{2}]));
        f16[700, 32] b = {0};
        tensor<int8, [700, 32]> q = quantize(input = b, output_dtype = "int8", scale = fp16(2), zero_point = int8({1}));
        f16[700, 32] y = dequantize(input = q, scale = fp16(2), zero_point = int8({1}));
      }} -> (y))",
                                        clamp, zero_point, weights));
      EXPECT_EQ(program.optimized_ops(), "fused_linear");
      // In `auto`, a layer that reads an input stays in fp32, and its stages then run apart.
      EXPECT_TRUE(program.open({.precision = Precision::kInt8}).predict(inputs).at("y").to_floats() ==
                  program.open({.optimize = false}).predict(inputs).at("y").to_floats())
          << clamp << ", zero point " << zero_point;
    }
  }
}

TEST(FuseEpilogues, TakesEachStage) {
  for (const char* op : {"relu6(x = a)", "clip(x = a, alpha = -0.25, beta = 0.5)", "leaky_relu(x = a, alpha = 0.1)",
                         "sigmoid(x = a)", "sigmoid_hard(x = a, alpha = 0.7, beta = 0.5)", "add(x = 2.0, y = a)",
                         "mul(x = a, y = z)", "mul(x = a, y = random f32[20])", "add(x = a, y = random f32[1, 20])"}) {
    EXPECT_EQ(alone_and_after_layer(fmt::format("f32[3, 20] y = {};", op)).second, "fused_linear") << op;
  }
}

TEST(FuseEpilogues, TakesAScaledAddend) {
  EXPECT_EQ(alone_and_after_layer("f32[3, 20] s = mul(x = z, y = 0.3); f32[3, 20] y = add(x = s, y = a);").second,
            "fused_linear");
}

TEST(FuseEpilogues, LeavesOperandsThatDoNotLieAlongTheChannels) {
  EXPECT_EQ(alone_and_after_layer("f32[3, 20] y = mul(x = a, y = random f32[3, 1]);").second, "linear mul");
  EXPECT_EQ(alone_and_after_layer("f32[2, 3, 20] y = add(x = a, y = random f32[2, 3, 20]);").second, "linear add");
}

TEST(FuseEpilogues, LeavesANumberThatMakesFiniteResultsInfinite) {
  for (const char* op :
       {"add(x = a, y = -inf)", "leaky_relu(x = a, alpha = -inf)", "clip(x = a, alpha = -inf, beta = -inf)"})
    EXPECT_THAT(alone_and_after_layer(fmt::format("f32[3, 20] y = {};", op)).second, Not(HasSubstr("fused"))) << op;
  EXPECT_EQ(alone_and_after_layer("f32[3, 20] y = clip(x = a, alpha = -inf, beta = 0.5);").second, "fused_linear");
}

TEST(FuseEpilogues, LeavesWhatFollowsAFullEpilogue) {
  std::string body = "f32[3, 20] v0 = sigmoid(x = a);";
  for (int i = 1; i <= 20; ++i)
    body += fmt::format("f32[3, 20] v{} = {}(x = v{}, y = z);", i, i % 2 == 0 ? "add" : "mul", i - 1);
  EXPECT_THAT(alone_and_after_layer(body + "f32[3, 20] y = relu(x = v20);").second,
              testing::StartsWith("fused_linear fused_elementwise"));
}

/// `middle` makes `b` out of `a`, and both have 32 channels.
std::string before_convolution(const std::string& middle, const std::string& settings = "groups = 1",
                               const std::string& results = "y") {
  const Program program(fmt::format(R"((f32[1, 16, 7, 9] x) {{
    f32[1, 32, 7, 9] c = conv(x = x, weight = random f32[32, 16, 3, 3], pad_type = "same");
    f32[1, 32, 7, 9] a = sin(x = c);
    {}
    f32[1, 20, ?, ?] y = conv(x = b, weight = random f32[20, 32, 1, 1], bias = random f32[20], {});
  }} -> ({}))",
                                    middle, settings, results));
  EXPECT_GE(program.optimized_snr(), 110) << middle;
  return program.optimized_ops();
}

constexpr const char* kJoined =
    R"(f32[1, 5, 7, 9] p, f32[1, 27, 7, 9] q = split(x = a, axis = 1, split_sizes = [5, 27]);
  f32[1, 32, 7, 9] j = concat(values = (q, p), axis = 1);
  f32[1, 32, 7, 9] n = add(x = j, y = random f32[32, 1, 1]);
  f32[1, 32, 7, 9] b = relu(x = n);)";

TEST(FusePrologues, TakesInAConcatenationAndStages) {
  EXPECT_THAT(before_convolution(kJoined), testing::EndsWith("slice_by_size joined_linear transpose"));
  EXPECT_THAT(before_convolution(R"(f32[1, 32, 1, 1] m = reduce_mean(x = a, axes = [2, 3], keep_dims = true);
                                    f32[1, 32, 7, 9] b = mul(x = m, y = a);)"),
              testing::EndsWith("reduce_mean joined_linear transpose"));
}

TEST(FusePrologues, LeavesNearMisses) {
  for (const std::string& ops :
       {before_convolution(kJoined, "strides = [1, 2]"), before_convolution(kJoined, "groups = 1", "y, b"),
        before_convolution(kJoined, R"(pad_type = "custom", pad = [0, 0, 1, 0])"),
        before_convolution("f32[1, 32, 7, 9] b = mul(x = a, y = random f32[9]);"),
        before_convolution(R"(f32[1, 16, 7, 9] p, f32[1, 16, 7, 9] q = split(x = a, axis = 1, num_splits = 2);
                              f32[1, 32, 7, 9] b = concat(values = (q, p), axis = 1, interleave = true);)")}) {
    EXPECT_THAT(ops, Not(HasSubstr("joined_linear")));
  }
}

}  // namespace
}  // namespace milrun::test
