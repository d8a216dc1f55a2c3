// The less usual ways to write attention.
#include <gmock/gmock.h>

#include "core/error.h"
#include "support/programs.h"

namespace milrun::passes {
namespace {

using testing::HasSubstr;

std::string checked_ops(const std::string& text) {
  const test::Program program(text);
  EXPECT_GT(program.optimized_snr(), 100) << text;
  return program.optimized_ops();
}

/// All sizes are equal, so that every choice of transposes and axes is a valid program.
std::string square_attention(bool weights_first, int flags, int axis, const std::string& mask_shape) {
  return checked_ops(fmt::format(R"((f32[2, 3, 5, 5] a, f32[2, 3, 5, 5] k, f32[2, 3, 5, 5] v, f32[{}] mask) {{
    f32[2, 3, 5, 5] q = mul(x = a, y = 0.25);
    f32[2, 3, 5, 5] scores = matmul(x = q, y = k, transpose_x = {}, transpose_y = {});
    f32[2, 3, 5, 5] masked = add(x = scores, y = mask);
    f32[2, 3, 5, 5] p = softmax(x = masked, axis = {});
    f32[2, 3, 5, 5] y = matmul({}, transpose_x = {}, transpose_y = {});
  }} -> (y))",
                                 mask_shape, (flags & 1) != 0, (flags & 2) != 0, axis,
                                 weights_first ? "x = p, y = v" : "x = v, y = p", (flags & 4) != 0, (flags & 8) != 0));
}

TEST(AttentionForms, FuseIfTheSecondMatmulSumsOverTheAxisOfTheSoftmax) {
  for (const bool weights_first : {true, false}) {
    for (int flags = 0; flags < 16; flags += 3) {
      const int summed = (weights_first ? (flags & 4) == 0 : (flags & 8) != 0) ? 3 : 2;
      const std::string fused = square_attention(weights_first, flags, summed, "5, 5");
      EXPECT_THAT(fused, HasSubstr("attention"));
      EXPECT_THAT(fused, testing::Not(HasSubstr("mul")));
      EXPECT_THAT(square_attention(weights_first, flags, 5 - summed, "5, 5"), HasSubstr("softmax"));
    }
  }
  EXPECT_THAT(square_attention(false, 0, 2, "5"), HasSubstr("softmax")) << "such a mask lies along the queries";
}

TEST(AttentionForms, WeightsMayBeTheSecondOperandAtAnyRank) {
  for (const std::string batch : {"", "2, ", "2, 1, 3, "}) {
    EXPECT_THAT(checked_ops(fmt::format(R"((f32[{0}4, 6] q, f32[{0}4, 7] k, f32[{0}5, 7] v) {{
      f32[{0}6, 7] scores = matmul(x = q, y = k, transpose_x = true);
      f32[{0}6, 7] p = softmax(x = scores, axis = -1);
      f32[{0}5, 6] y = matmul(x = v, y = p, transpose_y = true);
    }} -> (y))",
                                        batch)),
                HasSubstr("attention"));
  }
}

std::string windowed_attention(const std::string& split, const std::string& mask) {
  return checked_ops(fmt::format(R"((f32[6, 2, 5, 4] q, f32[6, 2, 5, 4] k, f32[6, 2, 5, 4] v, f32[{1}] mask) {{
    f32[6, 2, 5, 5] scores = matmul(x = q, y = k, transpose_y = true);
    f32[6, 2, 5, 5] biased = add(x = scores, y = random f32[1, 2, 5, 5]);
    f32[{0}] windows = reshape(x = biased, shape = [{0}]);
    f32[{0}] masked = add(x = windows, y = mask);
    f32[6, 2, 5, 5] joined = reshape(x = masked, shape = [6, 2, 5, 5]);
    f32[6, 2, 5, 5] p = softmax(x = joined, axis = -1);
    f32[6, 2, 5, 4] y = matmul(x = p, y = v);
  }} -> (y))",
                                 split, mask));
}

TEST(AttentionForms, AMaskForEachWindow) {
  EXPECT_EQ(windowed_attention("1, 6, 2, 5, 5", "1, 6, 1, 5, 5"), "reshape attention");
  for (const std::string mask : {"1, 3, 1, 5, 5", "3, 1, 5, 5", "2, 1, 1, 1, 5", "2, 3, 2, 5, 5", "5"})
    EXPECT_THAT(windowed_attention("2, 3, 2, 5, 5", mask), testing::EndsWith("attention"));
  EXPECT_THAT(windowed_attention("2, 2, 3, 5, 5", "1, 2, 1, 5, 5"), HasSubstr("softmax"));
}

/// Two heads as the Neural Engine's programs write them. The second takes these operands and this scale.
int64_t count_head_ops(const std::string& query, const std::string& value, const std::string& scale) {
  std::string heads;
  for (const int head : {0, 1}) {
    heads += fmt::format(R"(
      f32[2, 7, 1, 18] s{0} = einsum(values = (k{0}, {1}), equation = "nchw,nwhu->nchu");
      f32[2, 7, 1, 18] t{0} = mul(x = s{0}, y = {3});
      f32[2, 7, 1, 18] m{0} = add(x = t{0}, y = mask);
      f32[2, 7, 1, 18] p{0} = softmax(x = m{0}, axis = 1);
      f32[2, 3, 1, 18] y{0} = einsum(values = ({2}, p{0}), equation = "nchw,nwhu->nchu");)",
                         head, head == 0 ? "q0" : query, head == 0 ? "v0" : value, head == 0 ? "0.5" : scale);
  }
  const std::string ops = checked_ops(R"((f32[2, 8, 1, 18] q, f32[2, 7, 1, 8] k, f32[2, 6, 1, 7] v,
                                          f32[2, 3, 1, 7] w, f32[2, 7, 1, 1] mask) {
    f32[2, 4, 1, 18] q0, f32[2, 4, 1, 18] q1 = split(x = q, axis = 1, num_splits = 2);
    f32[2, 7, 1, 4] k0, f32[2, 7, 1, 4] k1 = split(x = k, axis = 3, num_splits = 2);
    f32[2, 3, 1, 7] v0, f32[2, 3, 1, 7] v1 = split(x = v, axis = 1, num_splits = 2);)" +
                                      heads + R"(
    f32[2, 6, 1, 18] y = concat(values = (y0, y1), axis = 1);
  } -> (y))");
  return ops.find("attention") == std::string::npos ? 0 : ops.find("attention") == ops.rfind("attention") ? 1 : 2;
}

TEST(AttentionForms, HeadsThatAreSlicesOfOneTensorBecomeOneOp) {
  EXPECT_EQ(count_head_ops("q1", "v1", "0.5"), 1);
  EXPECT_EQ(count_head_ops("q0", "v1", "0.5"), 2);
  EXPECT_EQ(count_head_ops("q1", "w", "0.5"), 2);
  EXPECT_EQ(count_head_ops("q1", "v1", "0.25"), 2);
}

std::string chunked_attention(const std::string& second_value, int mask_rows) {
  return checked_ops(fmt::format(R"((f32[2, 32, 4] q, f32[2, 7, 4] k, f32[2, 7, 4] v, f32[{1}, 7] mask) {{
    f32[2, 16, 4] q0, f32[2, 16, 4] q1 = split(x = q, axis = 1, num_splits = 2);
    f32[2, 16, 4] y0 = scaled_dot_product_attention(query = q0, key = k, value = v, attn_mask = mask);
    f32[2, 16, 4] y1 = scaled_dot_product_attention(query = q1, key = k, value = {0}, attn_mask = mask);
    f32[2, 32, 4] y = concat(values = (y0, y1), axis = 1);
  }} -> (y))",
                                 second_value, mask_rows));
}

TEST(AttentionForms, ChunksOfQueriesBecomeOneOp) {
  EXPECT_EQ(chunked_attention("v", 1), "attention");
  EXPECT_THAT(chunked_attention("k", 1), HasSubstr("concat"));
  EXPECT_THAT(chunked_attention("v", 16), HasSubstr("concat"));
}

}  // namespace
}  // namespace milrun::passes
