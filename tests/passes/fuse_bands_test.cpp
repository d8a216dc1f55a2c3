// A convolution and the depthwise layer or max pool after it, computed one band of rows at a time.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/programs.h"
#include "support/property.h"

namespace milrun::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kExpand = "f16[2, 64, 101, 90] a = conv(x = x, weight = random f16[64, 16, 1, 1]);";
constexpr const char* kDepthwise =
    R"(conv(x = b, weight = random f16[64, 1, 3, 3], bias = random f16[64], groups = 64, pad_type = "same"))";

/// `head` makes `a` out of `x`, and `tail` is an op on `b`, which has that `shape`. Returns the ops that are left.
std::string ops_of(const std::string& head, const std::string& shape, const std::string& tail,
                   const std::string& results = "y") {
  const Program program(fmt::format(R"((f16[2, 16, 101, 90] x) {{
    {0}
    f16[2, 64, 101, 90] b = leaky_relu(x = a, alpha = 0.25);
    f16[2, 64, {1}] c = {2};
    f16[2, 64, {1}] d = relu6(x = c);
    f32[2, 64, {1}] y = cast(x = d, dtype = "fp32");
  }} -> ({3}))",
                                    head, shape, tail, results));
  EXPECT_GE(program.optimized_snr(), 100) << head << tail;
  const Model model = program.open({.threads = 1});
  const TensorMap inputs = model.with_random_inputs({}, 1);
  const std::vector<float> one_thread = model.predict(inputs).at("y").to_floats();
  EXPECT_GE(snr_db(one_thread, program.open({.optimize = false}).predict(inputs).at("y").to_floats()), 66) << tail;
  EXPECT_TRUE(program.open({.threads = 3}).predict(inputs).at("y").to_floats() == one_thread) << head << tail;
  return program.optimized_ops();
}

TEST(FuseBands, TakesDepthwiseLayersWithAnyPadAndStride) {
  EXPECT_THAT(ops_of(kExpand, "101, 90", kDepthwise), HasSubstr("banded_conv"));
  for (const auto& [shape, settings] : {std::pair{"51, 45", R"(strides = [2, 2], pad_type = "same")"},
                                        {"97, 88", R"(pad_type = "valid")"},
                                        {"35, 90", R"(strides = [3, 1], pad_type = "custom", pad = [4, 2, 0, 2])"}}) {
    const std::string tail = fmt::format("conv(x = b, weight = random f16[64, 1, 5, 3], groups = 64, {})", settings);
    EXPECT_THAT(ops_of(kExpand, shape, tail), HasSubstr("banded_conv")) << settings;
  }
}

TEST(FuseBands, TakesMaxPools) {
  for (const auto& [shape, settings] :
       {std::pair{"51, 45", R"(kernel_sizes = [3, 3], pad_type = "custom", pad = [1, 1, 1, 1])"},
        {"50, 45", R"(kernel_sizes = [2, 2], pad_type = "valid")"},
        {"51, 45", R"(kernel_sizes = [2, 2], pad_type = "valid", ceil_mode = true)"}}) {
    EXPECT_THAT(ops_of(kExpand, shape, fmt::format("max_pool(x = b, strides = [2, 2], {})", settings)),
                HasSubstr("banded_conv"))
        << settings;
  }
}

TEST(FuseBands, TakesAHeadWithWindows) {
  EXPECT_THAT(ops_of(R"(f16[2, 64, 101, 90] a = conv(x = x, weight = random f16[64, 16, 3, 3], pad_type = "same");)",
                     "101, 90", kDepthwise),
              HasSubstr("banded_conv"));
  EXPECT_THAT(ops_of(R"(f16[2, 3, 101, 90] s = slice_by_size(x = x, begin = [0, 1, 0, 0], size = [2, 3, 101, 90]);
                        f16[2, 64, 101, 90] a = conv(x = s, weight = random f16[64, 3, 7, 5], bias = random f16[64],
                                                     pad_type = "custom", pad = [6, 0, 1, 3]);)",
                     "101, 90", kDepthwise),
              HasSubstr("banded_conv"));
}

TEST(FuseBands, LeavesNearMisses) {
  for (const std::string& ops :
       {ops_of(kExpand, "101, 90", kDepthwise, "y, b"),
        ops_of(kExpand, "97, 86", "conv(x = b, weight = random f16[64, 1, 3, 3], groups = 64, dilations = [2, 2])"),
        ops_of(kExpand, "99, 88", "conv(x = b, weight = random f16[64, 2, 3, 3], groups = 32)"),
        ops_of(kExpand, "102, 88", R"(conv(x = b, weight = random f16[64, 1, 3, 3], groups = 64, pad_type = "custom",
                                           pad = [3, 0, 0, 0]))")})
    EXPECT_THAT(ops, Not(HasSubstr("banded_conv")));
}

}  // namespace
}  // namespace milrun::test
