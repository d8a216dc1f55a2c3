// The pass that puts the channels of convolutions last, and carries that order through the ops around them.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/programs.h"

namespace milrun::test {
namespace {

using testing::HasSubstr;
using testing::Not;

/// Checks that the passes keep the program's results, and returns the ops that they leave.
std::string ops_after_passes(const std::string& text, const std::vector<std::int64_t>& shape = {}) {
  const Program program(text);
  EXPECT_GE(shape.empty() ? program.optimized_snr() : program.optimized_snr({}, {{"x", shape}}), 100) << text;
  return program.optimized_ops();
}

int64_t transposes_in(const std::string& ops) {
  int64_t count = 0;
  for (size_t at = 0; (at = (" " + ops).find(" transpose", at)) != std::string::npos; ++at) ++count;
  return count;
}

/// `middle` makes an image `b` of 16 channels and these positions out of `a`, which is [2, 16, 6, 4].
std::string between_convolutions(const std::string& middle, const std::string& positions = "6, 4") {
  return fmt::format(R"((f32[2, 16, 6, 4] x, f32[2, 16, 6, 4] other) {{
    f32[2, 16, 6, 4] a = conv(x = x, weight = random f32[16, 16, 3, 3], pad_type = "same");
    {0}
    f32[2, 16, {1}] y = conv(x = b, weight = random f32[16, 16, 3, 3], pad_type = "same");
  }} -> (y))",
                     middle, positions);
}

TEST(ChannelsLast, LeavesTransposesOnlyAtTheEnds) {
  EXPECT_EQ(ops_after_passes(between_convolutions("f32[2, 16, 6, 4] b = relu(x = a);")),
            "transpose nhwc_conv nhwc_conv transpose");
  for (const char* middle : {
           "f32[2, 16, 6, 4] b = sub(x = random f32[16, 1, 1], y = a);",
           "f32[2, 16, 6, 4] b = maximum(x = a, y = random f32[6, 1]);",
           "f32[2, 16, 6, 4] b = prelu(x = a, alpha = random f32[16]);",
           "f32[2, 16, 6, 4] b = softmax(x = a, axis = -3);",
           "f32[2, 16, 6, 4] b = layer_norm(x = a, axes = [1], gamma = random f32[16]);",
           "f32[2, 16, 6, 4] b = instance_norm(x = a, gamma = random f32[16], beta = random f32[16]);",
           R"(f32[2, 16, 6, 4] b = max_pool(x = a, kernel_sizes = [3, 2], strides = [1, 1], pad_type = "same");)",
           R"(f32[2, 16, 1, 1] m = reduce_mean(x = a, axes = [2, 3], keep_dims = true);
              f32[2, 16, 6, 4] b = mul(x = a, y = m);)",
           R"(f32[2, 5, 6, 4] p, f32[2, 11, 6, 4] q = split(x = a, axis = 1, split_sizes = [5, 11]);
              f32[2, 16, 6, 4] b = concat(values = (q, p), axis = 1);)",
           R"(f32[2, 2, 8, 6, 4] g = reshape(x = a, shape = [2, 2, 8, 6, 4]);
              f32[2, 2, 8, 6, 4] n = layer_norm(x = g, axes = [2, 3, 4]);
              f32[2, 16, 6, 4] b = reshape(x = n, shape = [2, 16, 6, 4]);)",
       }) {
    EXPECT_EQ(transposes_in(ops_after_passes(between_convolutions(middle))), 2) << middle;
  }
}

TEST(ChannelsLast, FollowsOpsThatChangeThePositions) {
  for (const auto& [op, positions] : std::vector<std::pair<std::string, std::string>>{
           {"upsample_bilinear(x = a, scale_factor_height = 2, scale_factor_width = 3)", "12, 12"},
           {"resize_nearest_neighbor(x = a, target_size_height = 5, target_size_width = 7)", "5, 7"},
           {R"(avg_pool(x = a, kernel_sizes = [2, 1], strides = [2, 1], pad_type = "valid"))", "3, 4"},
           {R"(pad(x = a, pad = [1, 2, 3, 1], mode = "reflect"))", "9, 8"},
           {"slice_by_index(x = a, begin = [0, 0, 5, 1], end = [2, 16, 0, 4], stride = [1, 1, -2, 1])", "3, 3"},
           {"reshape(x = a, shape = [2, 16, 3, 8])", "3, 8"},
           {"conv_transpose(x = a, weight = random f32[16, 16, 2, 3], strides = [2, 1])", "12, 6"}}) {
    const std::string middle = fmt::format("f32[2, 16, {}] b = {};", positions, op);
    EXPECT_EQ(transposes_in(ops_after_passes(between_convolutions(middle, positions))), 2) << op;
  }
}

TEST(ChannelsLast, RestoresTheOrderForOpsThatNeedIt) {
  for (const char* middle : {
           "f32[2, 16, 6, 4] b = cumsum(x = a, axis = 1);",
           "f32[2, 16, 6, 4] b = layer_norm(x = a, axes = [1, 3], gamma = random f32[16, 4]);",
           "f32[2, 16, 6, 4] b = softplus_parametric(x = a, alpha = random f32[16], beta = random f32[16]);",
           R"(f32[2, 384] f = reshape(x = a, shape = [2, 384]);
              f32[2, 384] s = softmax(x = f);
              f32[2, 16, 6, 4] b = reshape(x = s, shape = [2, 16, 6, 4]);)",
           R"(f32[2, 16, 4] r = slice_by_index(x = a, begin = [0, 0, 3, 0], end = [2, 16, 4, 4],
                                               squeeze_mask = [false, false, true, false]);
              f32[2, 16, 1, 4] e = expand_dims(x = r, axes = [2]);
              f32[2, 16, 6, 4] b = add(x = other, y = e);)",
       }) {
    EXPECT_THAT(ops_after_passes(between_convolutions(middle)), HasSubstr("nhwc_conv")) << middle;
  }
}

TEST(ChannelsLast, FollowsAxesOfSizeOneInFlexibleShapes) {
  const std::string text = R"((f32[?, 16, ?] x) {
    f32[?, 16, ?] a = conv(x = x, weight = random f32[16, 16, 3], pad_type = "same");
    f32[?, 16, 1, ?] e = expand_dims(x = a, axes = [-2]);
    f32[?, 16, 1, ?] c = conv(x = e, weight = random f32[16, 1, 1, 5], groups = 16, pad_type = "same");
    f32[?, 16, ?] s = squeeze(x = c, axes = [2]);
    f32[?, 16, ?] y = conv(x = s, weight = random f32[16, 16, 1]);
  } -> (y))";
  for (const std::vector<std::int64_t>& shape : {std::vector<std::int64_t>{1, 16, 1}, {3, 16, 16}})
    EXPECT_EQ(transposes_in(ops_after_passes(text, shape)), 2);
}

TEST(ChannelsLast, LeavesConvolutionsThatWouldNotGain) {
  for (const char* text : {
           "(f32[1, 4, 90] x) { f32[1, 4, 88] y = conv(x = x, weight = random f32[4, 4, 3]); } -> (y)",
           "(f32[1, 4, 90] x) { f32[1, 4, 88] y = conv(x = x, weight = random f32[4, 1, 3], groups = 4); } -> (y)",
           "(f32[1, 32, 1] x) { f32[1, 32, 1] y = conv(x = x, weight = random f32[32, 32, 1]); } -> (y)",
           "(f32[1, 32, 90] x, f32[32, 32, 3] w) { f32[1, 32, 88] y = conv(x = x, weight = w); } -> (y)",
       }) {
    EXPECT_THAT(ops_after_passes(text), Not(HasSubstr("nhwc"))) << text;
  }
}

}  // namespace
}  // namespace milrun::test
