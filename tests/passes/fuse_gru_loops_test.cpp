// The loop that coremltools writes for a GRU, and loops that are nearly that.
#include "core/error.h"
#include "support/errors.h"
#include "support/programs.h"

namespace milrun::passes {
namespace {

/// The history is an input, so the rewrite must hold for one that does not start as zeros.
constexpr const char* kGru = R"((f32[?, 2, 7] xs, f32[6, 2, 20] start) {
  i32[3] sizes = shape(x = xs);
  i32[1] limit = slice_by_index(x = sizes, begin = [0], end = [1]);
  i32[1] count, f32[6, 2, 20] states = while_loop(loop_vars = (i32[1]([0]), start))
    (i32[1] j, f32[6, 2, 20] unused) { b[1] more = less(x = j, y = limit); } -> (more)
    (i32[1] i, f32[6, 2, 20] history) {
      b[1] is_plain = greater_equal(x = i, y = 0);
      i32[1] wrapped = add(x = i, y = limit);
      i32[1] guarded = select(a = i, b = wrapped, cond = is_plain);
      f32[1, 2, 7] x_row = gather(x = xs, indices = guarded, axis = 0);
      f32[1, 2, 20] h_row = gather(x = history, indices = i, axis = 0);
      f32[2, 7] x = squeeze(x = x_row, axes = [0]);
      f32[2, 20] h = squeeze(x = h_row, axes = [0]);
      f32[2, 20] rx = linear(x = x, weight = random f32[20, 7], bias = random f32[20]);
      f32[2, 20] rh = linear(x = h, weight = random f32[20, 20], bias = random f32[20]);
      f32[2, 20] r_sum = add(x = rx, y = rh);
      f32[2, 20] r = sigmoid(x = r_sum);
      f32[2, 20] zx = linear(x = x, weight = random f32[20, 7]);
      f32[2, 20] zh = linear(x = h, weight = random f32[20, 20]);
      f32[2, 20] z_sum = add(x = zx, y = zh);
      f32[2, 20] z = sigmoid(x = z_sum);
      f32[2, 20] nx = linear(x = x, weight = random f32[20, 7], bias = random f32[20]);
      f32[2, 20] nh = linear(x = h, weight = random f32[20, 20], bias = random f32[20]);
      f32[2, 20] gated = mul(x = r, y = nh);
      f32[2, 20] n_sum = add(x = nx, y = gated);
      f32[2, 20] n = tanh(x = n_sum);
      f32[2, 20] rest = sub(x = 1.0, y = z);
      f32[2, 20] fresh = mul(x = rest, y = n);
      f32[2, 20] kept = mul(x = z, y = h);
      f32[2, 20] blend = add(x = fresh, y = kept);
      i32[1] next = add(x = i, y = 1);
      f32[1, 2, 20] row = expand_dims(x = blend, axes = [0]);
      f32[6, 2, 20] longer = scatter(data = history, indices = next, updates = row, mode = "add");
    } -> (next, longer);
} -> (states))";

/// Whether the loop is fused once `from` is changed to `to`. The results must be the same either way.
bool is_fused(std::string_view from = "", std::string_view to = "") {
  std::string text = kGru;
  const test::Program program(text.replace(text.find(from), from.size(), to));
  for (const int64_t time_steps : {1, 4}) EXPECT_GT(program.optimized_snr({}, {{"xs", {time_steps, 2, 7}}}), 100) << to;
  return program.optimized_ops().find("while_loop") == std::string::npos;
}

TEST(FuseGruLoops, TakesTheWholeLoop) {
  EXPECT_EQ(test::Program(kGru).optimized_ops(), "shape slice_by_index linear linear linear gru_loop");
  EXPECT_TRUE(is_fused());
  EXPECT_TRUE(is_fused("indices = guarded", "indices = i"));
  EXPECT_TRUE(is_fused(", mode = \"add\"", ""));
  EXPECT_TRUE(is_fused("x = j, y = limit", "x = j, y = 1"));
  EXPECT_TRUE(is_fused("x = j, y = limit", "x = j, y = -1"));
}

TEST(FuseGruLoops, NearMisses) {
  EXPECT_FALSE(is_fused("\"add\"", "\"update\""));
  EXPECT_FALSE(is_fused("i32[1]([0])", "i32[1]([1])"));
  EXPECT_FALSE(is_fused("-> (states)", "-> (states, count)"));
  EXPECT_FALSE(is_fused("add(x = i, y = 1)", "add(x = i, y = 2)"));
  EXPECT_FALSE(is_fused("indices = next", "indices = i"));
  EXPECT_FALSE(is_fused("x = history, indices = i", "x = start, indices = i"));
  EXPECT_FALSE(is_fused("x = history, indices = i", "x = history, indices = [0]"));
  EXPECT_FALSE(is_fused("data = history", "data = start"));
  EXPECT_FALSE(is_fused("x = 1.0", "x = 2.0"));
  EXPECT_FALSE(is_fused("mul(x = z, y = h)", "mul(x = r, y = h)"));
  EXPECT_FALSE(is_fused("tanh(", "sigmoid("));
  EXPECT_FALSE(is_fused("nh = linear(x = h", "nh = linear(x = rh"));
}

TEST(FuseGruLoops, RefusesMoreTimeStepsThanTheHistoryHolds) {
  EXPECT_ERROR(test::Program(kGru).open().predict(
                   {{"xs", Tensor(DType::kFp32, {6, 2, 7})}, {"start", Tensor(DType::kFp32, {6, 2, 20})}}),
               "it takes 6 time steps, with 6 inputs and room for 6 states");
}

}  // namespace
}  // namespace milrun::passes
