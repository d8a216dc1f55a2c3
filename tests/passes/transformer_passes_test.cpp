// The general passes, and those for attention, positions and state.
// Each case is a graph that a pass must fuse, or a near miss of one.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "support/programs.h"

namespace milrun::passes {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  EXPECT_THAT(text, HasSubstr(from));
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

void expect_ops(const std::string& text, const std::string& ops, const TensorMap& inputs = {}) {
  const test::Program program(text);
  EXPECT_EQ(program.optimized_ops(), ops);
  EXPECT_GT(program.optimized_snr(inputs), 65) << text;
}

void expect_no(const std::string& op, const std::string& text, const TensorMap& inputs = {}) {
  const test::Program program(text);
  EXPECT_THAT(program.optimized_ops(), Not(HasSubstr(op))) << text;
  EXPECT_GT(program.optimized_snr(inputs), 65) << text;
}

TEST(Passes, FoldMergeAndRemove) {
  const std::string text = R"((f32[4] x) {
    f16[4] narrow = cast(x = x, dtype = "fp16");
    f32[4] ramp = range_1d(start = 0.0, end = 4.0, step = 1.0);
    f16[4] a = softmax(x = narrow, axis = 0);
    f32[4] unused = sin(x = x);
    f16[4] b = softmax(x = narrow, axis = 0);
    f16[12] y = concat(values = (a, b, ramp), axis = 0);
  } -> (y))";
  expect_ops(text, "softmax concat");
  expect_ops(replaced(text, "b = softmax(x = narrow", "b = softmax(x = unused"), "softmax sin softmax concat");
}

TEST(Passes, EqualSlicesOfEqualShapesAreMeasuredOnce) {
  const std::string text = R"((f32[8, 2] a, f32[8, 2] b, i32[2] end, i32[2] other) {
    f32[?, ?] first = slice_by_index(x = a, begin = [0, 0], end = end);
    f32[?, ?] second = slice_by_index(x = b, begin = [0, 0], end = end);
    i32[2] one = shape(x = first);
    i32[2] two = shape(x = second);
    i32[4] y = concat(values = (one, two), axis = 0);
  } -> (y))";
  const TensorMap ends{{"end", Tensor({2}, std::vector{6, 2})}, {"other", Tensor({2}, std::vector{3, 2})}};
  expect_ops(text, "slice_by_index shape concat", ends);
  const std::string both = "slice_by_index slice_by_index shape shape concat";
  expect_ops(replaced(text, "b, begin = [0, 0], end = end", "b, begin = [0, 0], end = other"), both, ends);
  expect_ops(replaced(text, "f32[8, 2] b", "f32[5, 2] b"), both, ends);
}

TEST(Passes, FoldingKeepsTypesAndChecks) {
  expect_ops(R"((f32[1, 2] x) {
    b[2] is_first = less(x = [0, 1], y = 1);
    b[1, 2] row = expand_dims(x = is_first, axes = [0]);
    f32[1, 2] y = select(cond = row, a = x, b = 0.0);
  } -> (y))",
             "select");
  expect_ops(R"((i32[2] i) {
    f32[2] ramp = range_1d(start = 0.5, end = 2.0, step = 1.0);
    f32[] y = matmul(x = ramp, y = i);
  } -> (y))",
             "range_1d matmul");
  expect_ops(R"((i32[2] shape) { f32[1, 2] y = reshape(x = f32[2]([1, 2]), shape = shape); } -> (y))", "reshape",
             {{"shape", Tensor({2}, std::vector{1, 2})}});
}

TEST(Passes, FoldingLeavesLongWorkToTheCall) {
  const std::string ones = "(f32[1] x) { f32[1, 1, 2000000] ones = fill(shape = [1, 1, 2000000], value = 1.0);\n";
  const std::string pool =
      R"(f32[1, 1, 1000001] y = max_pool(x = ones, kernel_sizes = [1000000], pad_type = "valid");)";
  EXPECT_EQ(test::Program(ones + pool + "} -> (y)").optimized_ops(), "max_pool");

  std::string slices;
  std::string results = "ones";
  for (int i = 0; i < 40; ++i) {
    slices += fmt::format("f32[1, 1, 1] y{0} = slice_by_size(x = ones, begin = [0, 0, {0}], size = [1, 1, 1]);\n", i);
    results += fmt::format(", y{}", i);
  }
  EXPECT_THAT(test::Program(ones + slices + "} -> (" + results + ")").optimized_ops(),
              testing::HasSubstr("slice_by_size"));
}

TEST(Passes, AttentionLetsAMaskBroadcastASingleKey) {
  const test::Program program(R"((f32[6, 3] q, f32[?, 3] k, f32[?, 2] v, f32[6, ?] mask) {
    f32[6, ?] s = matmul(x = q, y = k, transpose_y = true);
    f32[6, ?] masked = add(x = s, y = mask);
    f32[6, ?] p = softmax(x = masked);
    f32[6, 2] y = matmul(x = p, y = v);
  } -> (y))");
  EXPECT_EQ(program.optimized_ops(), "attention");
  EXPECT_GT(program.optimized_snr({}, {{"k", {1, 3}}, {"v", {20, 2}}, {"mask", {6, 20}}}), 100);
}

TEST(Passes, RandomOpsAreNeitherFoldedNorMerged) {
  EXPECT_EQ(test::Program(R"((f32[1] x) {
    f32[2] a = random_normal(shape = [2]);
    f32[2] b = random_normal(shape = [2]);
  } -> (a, b))")
                .optimized_ops(),
            "random_normal random_normal");
}

TEST(Passes, GatherIndicesDoNotWrapButOtherReadersSeeTheCast) {
  const test::Program program(R"((i32[1] i) {
    i32[40000] table = range_1d(start = 0, end = 40000, step = 1);
    tensor<int16, [1]> narrow = cast(x = i, dtype = "int16");
    i32[1] found = gather(x = table, indices = narrow, axis = 0);
    i32[1] wrapped = cast(x = narrow, dtype = "int32");
  } -> (found, wrapped))");
  for (const bool optimize : {false, true}) {
    const TensorMap out = program.open({.optimize = optimize}).predict({{"i", Tensor({1}, std::vector{39999})}});
    EXPECT_EQ(out.at("found").to_ints(), std::vector{39999});
    EXPECT_EQ(out.at("wrapped").to_ints(), std::vector{39999 - 65536});
  }
}

TEST(Passes, AnIndexOutOfRangeDoesNotWrapIntoItBeforeTheGuardForNegativeOnes) {
  const std::string text = R"((i32[1] i) {
    i32[10] table = range_1d(start = 0, end = 10, step = 1);
    tensor<int16, [1]> narrow = cast(x = i, dtype = "int16");
    i32[1] y = cast(x = narrow, dtype = "int32");
    b[1] is_plain = greater_equal(x = y, y = 0);
    i32[1] from_end = add(x = y, y = 10);
    i32[1] index = select(cond = is_plain, a = y, b = from_end);
    tensor<int16, [1]> short = cast(x = index, dtype = "int16");
    i32[1] found = gather(x = table, indices = short, axis = 0);
  } -> (found))";
  const auto found = [](const std::string& program, int index) {
    return test::Program(program).open().predict({{"i", Tensor({1}, std::vector{index})}}).at("found").to_ints()[0];
  };
  EXPECT_EQ(found(text, -1), 9);
  EXPECT_THROW(found(text, 65539), Error);
  EXPECT_EQ(found(replaced(text, "-> (found)", "-> (found, y)"), 65539), 3) << "another reader sees the cast";
}

TEST(Passes, IntegersDoNotWrapOnTheirWayThroughASqueeze) {
  const std::string text = R"((i32[1, 1] i) {
    tensor<uint16, [1, 1]> narrow = cast(x = i, dtype = "uint16");
    tensor<uint16, [1]> flat = squeeze(x = narrow, axes = [0]);
    i32[1] wide = cast(x = flat, dtype = "int32");
  } -> (wide))";
  for (const bool optimize : {false, true}) {
    const auto result = [&](const std::string& program) {
      const Tensor minus_one({1, 1}, std::vector{-1});
      return test::Program(program).open({.optimize = optimize}).predict({{"i", minus_one}}).at("wide").to_ints();
    };
    EXPECT_EQ(result(text), std::vector{-1});
    EXPECT_EQ(result(replaced(text, "squeeze(x = narrow, axes = [0])", "reshape(x = narrow, shape = [1])")),
              std::vector{65535});
  }
}

TEST(Passes, Transposes) {
  const std::string text = R"((f32[2, 3, 4] x, f32[3, 5, 4] y) {
    f32[3, 2, 4] a = transpose(x = x, perm = [1, 0, 2]);
    f32[2, 3, 4] back = transpose(x = a, perm = [1, 0, 2]);
    f32[3, 4, 5] b = transpose(x = y, perm = [0, -1, 1]);
    f32[3, 2, 5] z = matmul(x = a, y = b);
  } -> (z, back))";
  expect_ops(text, "transpose matmul");
  expect_ops(replaced(replaced(text, "f32[3, 5, 4] y", "f32[5, 4, 3] y"), "[0, -1, 1]", "[2, 1, 0]"),
             "transpose transpose matmul");
}

TEST(Passes, Attention) {
  const std::string text =
      R"((f32[1, 4, 6, 8] q, f32[1, 2, 6, 8] k, f32[1, 2, 6, 8] v, f32[4, 6, 6] bias, f32[6] mask) {
    f32[1, 2, 1, 6, 8] k1 = expand_dims(x = k, axes = [2]);
    f32[1, 2, 2, 6, 8] k2 = tile(x = k1, reps = [1, 1, 2, 1, 1]);
    f32[1, 4, 6, 8] keys = reshape(x = k2, shape = [1, 4, 6, 8]);
    f32[1, 2, 1, 6, 8] v1 = expand_dims(x = v, axes = [2]);
    f32[1, 2, 2, 6, 8] v2 = tile(x = v1, reps = [1, 1, 2, 1, 1]);
    f32[1, 4, 6, 8] values = reshape(x = v2, shape = [1, 4, 6, 8]);
    f32[1, 4, 6, 6] s1 = matmul(x = q, y = keys, transpose_y = true);
    f32[1, 4, 6, 6] s2 = add(x = bias, y = s1);
    f32[1, 4, 6, 6] s3 = real_div(x = s2, y = 2.0);
    f32[1, 4, 6, 6] s4 = add(x = s3, y = mask);
    f32[1, 4, 6, 6] p = softmax(x = s4, axis = -1);
    f32[1, 4, 6, 8] heads = matmul(x = p, y = values);
    f32[1, 6, 4, 8] y = transpose(x = heads, perm = [0, 2, 1, 3]);
  } -> (y))";
  const std::string fused = "expand_dims tile reshape expand_dims tile reshape attention";
  expect_ops(text, fused);
  // This tiling repeats the heads in another order.
  expect_ops(replaced(text, "f32[1, 2, 2, 6, 8] k2 = tile(x = k1, reps = [1, 1, 2, 1, 1])",
                      "f32[1, 4, 1, 6, 8] k2 = tile(x = k1, reps = [1, 2, 1, 1, 1])"),
             fused);
  expect_no("attention", replaced(text, "axis = -1", "axis = 2"));
  expect_no("attention", replaced(text, "x = s2, y = 2.0", "x = 2.0, y = s2"));
  expect_no("attention", replaced(text, "-> (y)", "-> (y, p)"));
  expect_no("attention", replaced(text, "add(x = s3, y = mask)", "mul(x = s3, y = mask)"));
}

TEST(Passes, EinsumAttention) {
  const std::string text = R"((f32[1, 8, 2, 5] q, f32[1, 5, 2, 8] k, f32[1, 8, 2, 5] v, f32[1, 5, 1, 1] mask) {
    f32[1, 5, 2, 5] s1 = einsum(values = (k, q), equation = "bkhc,bchq->bkhq");
    f32[1, 5, 2, 5] s2 = mul(x = s1, y = 0.5);
    f32[1, 5, 2, 5] s3 = add(x = s2, y = mask);
    f32[1, 5, 2, 5] p = softmax(x = s3, axis = 1);
    f32[1, 8, 2, 5] y = einsum(values = (v, p), equation = "bchk,bkhq->bchq");
  } -> (y))";
  expect_ops(text, "transpose transpose transpose transpose attention transpose");
  expect_no("attention", replaced(text, "axis = 1", "axis = 3"));
}

TEST(Passes, Epilogues) {
  const std::string text = R"((f32[7, 12] x, f32[7, 21] skip) {
    f32[7, 21] layer = linear(x = x, weight = random f16[21, 12], bias = random f16[21]);
    f32[7, 21] half = mul(x = layer, y = 0.5);
    f32[7, 21] sum = add(x = skip, y = half);
    f32[7, 21] active = silu(x = sum);
    f32[7, 21] y = mul(x = active, y = skip);
  } -> (y))";
  for (const char* activation :
       {"silu(x = sum)", "relu(x = sum)", "gelu(x = sum)", "gelu(x = sum, mode = \"TANH_APPROXIMATION\")"}) {
    expect_ops(replaced(text, "silu(x = sum)", activation), "fused_linear");
  }
  expect_ops(replaced(text, "silu(x = sum)", "gelu(x = sum, mode = \"SIGMOID_APPROXIMATION\")"),
             "fused_linear fused_elementwise");
  expect_ops(replaced(text, "mul(x = active, y = skip)", "add(x = active, y = skip)"), "fused_linear");
  expect_ops(replaced(text, "-> (y)", "-> (y, layer)"), "linear fused_elementwise");
  expect_ops(R"((f32[2, 6, 9] x) {
    f32[2, 6, 9] layer = conv(x = x, weight = random f16[6, 6, 3], pad_type = "same");
    f32[2, 6, 9] sum = add(x = layer, y = x);
    f32[2, 6, 9] y = relu(x = sum);
  } -> (y))",
             "fused_conv");

  expect_no("fused_linear", replaced(text, "random f16[21, 12], bias = random f16[21]", "random i32[21, 12]"));

  const test::Program flexible(replaced(text, "[7, ", "[?, "));
  EXPECT_EQ(flexible.optimized_ops(), "fused_linear");
  EXPECT_GT(flexible.optimized_snr({}, {{"x", {1, 12}}, {"skip", {5, 21}}}), 100);
  EXPECT_GT(flexible.optimized_snr({}, {{"x", {5, 12}}, {"skip", {1, 21}}}), 100);
}

TEST(Passes, Rotary) {
  const std::string sum = R"((f32[2, 3, 8] x, f32[3, 8] cos, f32[3, 8] sin) {
    f32[2, 3, 4] x1 = slice_by_index(x = x, begin = [0, 0, 0], end = [2, 3, 4]);
    f32[2, 3, 4] x2 = slice_by_index(x = x, begin = [0, 0, 4], end = [0, 0, 0], end_mask = [true, true, true]);
    f32[2, 3, 4] minus = mul(x = x2, y = -1.0);
    f32[2, 3, 8] turned = concat(values = (minus, x1), axis = -1);
    f32[2, 3, 8] a = mul(x = cos, y = x);
    f32[2, 3, 8] b = mul(x = turned, y = sin);
    f32[2, 3, 8] y = add(x = a, y = b);
  } -> (y))";
  expect_ops(sum, "rotary");
  expect_no("rotary", replaced(sum, "y = -1.0", "y = -2.0"));
  expect_no("rotary", replaced(sum, "begin = [0, 0, 0], end = [2, 3, 4]", "begin = [0, 0, 1], end = [2, 3, 5]"));
  expect_no("rotary", replaced(sum, "axis = -1", "axis = -1, interleave = true"));

  const std::string concat = R"((f32[2, 3, 8] x, f32[3, 4] cos, f32[3, 4] sin) {
    f32[2, 3, 4] x1, f32[2, 3, 4] x2 = split(x = x, axis = 2, num_splits = 2);
    f32[2, 3, 4] a = mul(x = x1, y = cos);
    f32[2, 3, 4] b = mul(x = x2, y = sin);
    f32[2, 3, 4] c = mul(x = x2, y = cos);
    f32[2, 3, 4] d = mul(x = x1, y = sin);
    f32[2, 3, 4] first = sub(x = a, y = b);
    f32[2, 3, 4] second = add(x = d, y = c);
    f32[2, 3, 8] y = concat(values = (first, second), axis = 2);
  } -> (y))";
  expect_ops(concat, "rotary");
  expect_no("rotary", replaced(concat, "d = mul(x = x1, y = sin)", "d = mul(x = x2, y = sin)"));
}

TEST(Passes, RelativeShift) {
  const std::string text = R"((f32[2, 4, 7] x) {
    f32[2, 4, 8] padded = pad(x = x, pad = [1, 0], mode = "constant");
    f32[2, 8, 4] swapped = reshape(x = padded, shape = [2, 8, 4]);
    f32[2, 7, 4] rest = slice_by_index(x = swapped, begin = [0, 1, 0], end = [2, 8, 4]);
    f32[2, 4, 7] back = reshape(x = rest, shape = [2, 4, 7]);
    f32[2, 4, 4] y = slice_by_index(x = back, begin = [0, 0, 0], end = [2, 4, 4]);
  } -> (y))";
  expect_ops(text, "relative_shift");
  expect_no("relative_shift", replaced(replaced(text, "f32[2, 4, 4] y", "f32[2, 4, 5] y"), "[2, 4, 4])", "[2, 4, 5])"));
  expect_no("relative_shift", replaced(text, "pad = [1, 0]", "pad = [0, 1]"));
}

TEST(Passes, OneHotCacheWrites) {
  const std::string text = R"((i32[3] positions, f32[3, 8] rows, f32[1, 2, 3, 4] q, state f16[1, 2, 40, 4] cache) {
    i32[3, 40] hot = one_hot(indices = positions, one_hot_vector_size = 40, on_value = 1, off_value = 0);
    f32[3, 40] weights = cast(x = hot, dtype = "fp32");
    f32[40] taken = reduce_sum(x = weights, axes = [0]);
    f32[1, 1, 40, 1] column = reshape(x = taken, shape = [1, 1, 40, 1]);
    f32[1, 1, 40, 1] keep = sub(x = 1.0, y = column);
    f32[40, 8] spread = matmul(x = weights, y = rows, transpose_x = true);
    f32[40, 1, 2, 4] split = reshape(x = spread, shape = [40, 1, 2, 4]);
    f32[1, 2, 40, 4] added = transpose(x = split, perm = [1, 2, 0, 3]);
    f16[1, 2, 40, 4] old = read_state(input = cache);
    f16[1, 2, 40, 4] cleared = mul(x = old, y = keep);
    write_state(input = cache, data = cleared);
    f16[1, 2, 40, 4] middle = read_state(input = cache);
    f16[1, 2, 40, 4] sum = add(x = middle, y = added);
    write_state(input = cache, data = sum);
    f16[1, 2, 40, 4] now = read_state(input = cache);
    f32[1, 2, 3, 4] y = scaled_dot_product_attention(query = q, key = now, value = now);
  } -> (y))";
  // A slot that is named twice gets -1 times its old row, and both new ones.
  const TensorMap twice{{"positions", Tensor({3}, std::vector{7, 39, 7})}};
  expect_ops(text, "one_hot cast reduce_sum reshape sub scale_state_rows add_to_state_slots state_window attention",
             twice);
  expect_no("add_to_state_slots", replaced(text, "add(x = middle", "add(x = old"), twice);
  expect_no("add_to_state_slots", replaced(text, "off_value = 0", "off_value = 2"), twice);
  // The verifier cannot tell that this transpose has another shape than it declares.
  const std::string misdeclared =
      replaced(replaced(text, "f32[40, 1, 2, 4] split", "f32[40, 1, 2, ?] split"), "[1, 2, 0, 3]", "[1, 0, 2, 3]");
  EXPECT_THAT(test::Program(misdeclared).optimized_ops(), Not(HasSubstr("add_to_state_slots")));
  expect_no("scale_state_rows", replaced(text, "-> (y)", "-> (y, cleared)"), twice);
  expect_no("state_window", replaced(text, "key = now, value = now", "key = old, value = middle"), twice);
}

TEST(Passes, SlicesOfAState) {
  const std::string text = R"((f32[2, 4] rows, i32[3] begin, i32[3] end, state f16[3, 6, 4] cache) {
    f16[3, 6, 4] old = read_state(input = cache);
    f16[3, 6, 4] changed = slice_update(x = old, update = rows, begin = begin, end = end, squeeze_mask = [true, false, false]);
    write_state(input = cache, data = changed);
    f16[3, 6, 4] now = read_state(input = cache);
    f16[6, 4] layer = slice_by_index(x = now, begin = [1, 0, 0], end = [2, 6, 4], squeeze_mask = [true, false, false]);
    f16[2, 3] y = slice_by_index(x = layer, begin = [1, 1], end = [5, 4], stride = [2, 1]);
  } -> (y))";
  const TensorMap bounds{{"begin", Tensor({3}, std::vector{1, 2, 0})}, {"end", Tensor({3}, std::vector{2, 4, 4})}};
  expect_ops(text, "write_state_slice state_window slice_by_index slice_by_index read_state_window", bounds);
  expect_no("state_window", replaced(text, "slice_by_index(x = now", "slice_by_index(x = old"), bounds);
  for (const std::string backwards :
       {"begin = [2, 3], end = [4, 0], stride = [1, -1]", "begin = [5, 1], end = [1, 4], stride = [-2, 1]"}) {
    expect_ops(replaced(text, "begin = [1, 1], end = [5, 4], stride = [2, 1]", backwards),
               "write_state_slice state_window slice_by_index read_state_window slice_by_index", bounds);
  }
}

}  // namespace
}  // namespace milrun::passes
