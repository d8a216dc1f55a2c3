// Random weights, random inputs, and the description of a program.
#include <cmath>
#include <numeric>
#include <set>

#include "importers/coreml.h"
#include "importers/random_weights.h"
#include "kernels/decode.h"
#include "runtime/describe.h"
#include "runtime/random_inputs.h"
#include "support/errors.h"
#include "support/model_files.h"

namespace milrun::runtime {
namespace {

using test::blob_literal;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::Le;
using testing::Pair;
using Dims = std::vector<int64_t>;

ir::Program program_of(const std::string& signature, const std::string& ops) {
  return importers::read_mil_text("program(1.3) { func main<ios18>" + signature + " {" + ops + "} -> (y); }", "m.mil");
}

std::vector<float> elements_of(const Constant& constant) {
  std::vector<float> values(constant.shape.count());
  kernels::decode_floats(constant, 0, std::ssize(values), values.data());
  return values;
}

double deviation_of(const std::vector<float>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size());
}

ir::Program weighted_program() {
  return program_of(
      "(tensor<fp16, [1, 400]> x)",
      "tensor<fp16, [1, 100]> a = linear(x = x, weight = " + blob_literal("fp16, [100, 400]", 64) + ");" +
          "tensor<fp16, [1, 100]> b = layer_norm(x = a, gamma = " + blob_literal("fp16, [100]", 128) + ");" +
          "tensor<fp16, [9, 11]> w = constexpr_sparse_to_dense(mask = " + blob_literal("uint1, [9, 11]", 192) +
          ", nonzero_data = " + blob_literal("fp16, [37]", 256) + ");" +
          "tensor<fp16, [8, 100]> q = constexpr_blockwise_shift_scale(data = " + blob_literal("uint4, [8, 100]", 320) +
          ", scale = " + blob_literal("fp16, [8, 1]", 384) + ", offset = " + blob_literal("uint4, [8, 1]", 448) + ");" +
          "tensor<fp16, [50, 11]> y = gather(x = w, indices = " + blob_literal("int32, [50]", 512) + ");" +
          "no_such_op();");
}

TEST(RandomWeights, SuitTheirRoles) {
  ir::Program program = weighted_program();
  importers::bind_random_weights(program, 1);
  const auto values = [&](int blob) { return elements_of(*program.blobs.at(blob)); };
  EXPECT_NEAR(deviation_of(values(0)), 1 / std::sqrt(400), 0.002);
  EXPECT_THAT(values(1), Each(AllOf(Ge(0.89), Le(1.11))));
  EXPECT_EQ(kernels::count_ones(*program.blobs[2], 99), 37);
  EXPECT_NEAR(deviation_of(values(5)) * 15 / std::sqrt(12), 1 / std::sqrt(100), 0.01);
  EXPECT_THAT(values(6), Each(8));
  EXPECT_THAT(values(7), AllOf(Each(AllOf(Ge(0), Le(8))), testing::Contains(8)));
}

TEST(RandomWeights, FollowTheSeed) {
  const auto first_blob = [](int seed) {
    ir::Program program = weighted_program();
    importers::bind_random_weights(program, seed);
    return elements_of(*program.blobs[0]);
  };
  EXPECT_EQ(first_blob(1), first_blob(1));
  EXPECT_NE(first_blob(1), first_blob(2));
}

TEST(Describe, CountsOpsAndWeightsWithoutReadingThem) {
  const ModelInfo info = describe(weighted_program());
  EXPECT_THAT(info.weight_bytes, ElementsAre(Pair("fp16", 80200), Pair("int32", 200), Pair("sparse fp16", 13 + 74),
                                             Pair("uint4 affine", 400 + 16 + 4)));
  EXPECT_EQ(info.functions.at(0).op_counts.at("gather"), 1);
  EXPECT_THAT(info.functions[0].missing_ops, testing::Contains("no_such_op"));
}

TEST(RandomInputs, SuitTheirUses) {
  const ir::Program program = program_of(
      R"((tensor<int32, [200]> a, tensor<int32, [200]> b, tensor<int32, [6]> c, tensor<int32, [1]> d,
          tensor<int32, [4]> e, tensor<fp16, [4]> f, tensor<fp32, [4]> g, tensor<int32, [1]> h, tensor<fp32, [7, 30]> t))",
      R"(tensor<bool, [200]> is_plain = greater_equal(x = a, y = int32(0));
         tensor<int32, [200]> wrapped = add(x = a, y = int32(7));
         tensor<int32, [200]> index = select(a = a, b = wrapped, cond = is_plain);
         fp32 y = gather(x = t, indices = index);
         tensor<int32, [200]> shifted = sub(x = b, y = int32(2));
         gather(x = t, indices = shifted, axis = int32(-1));
         one_hot(indices = c, one_hot_vector_size = int32(8));
         less(x = t, y = d);
         mul(x = t, y = e);
         tensor<fp16, [4]> closed = sub(x = fp16(1), y = f);
         fp32 z = relu(x = y);
         tensor<fp16, [4]> scores = add(x = z, y = closed);
         softmax(x = scores);
         real_div(x = y, y = g);
         tensor<int32, [1]> product = mul(x = h, y = int32(3));
         gather(x = t, indices = product);)");
  const TensorMap inputs = with_random_inputs(program.functions[0], {}, 0, {});
  EXPECT_THAT(inputs.at("a").to_ints(), AllOf(Each(AllOf(Ge(0), Le(6))), testing::Contains(6)));
  EXPECT_THAT(inputs.at("b").to_ints(), AllOf(Each(AllOf(Ge(2), Le(31))), testing::Contains(31)));
  const std::vector<int32_t> slots = inputs.at("c").to_ints();
  EXPECT_THAT(std::set(slots.begin(), slots.end()), AllOf(testing::SizeIs(6), Each(Le(7))));
  EXPECT_THAT(inputs.at("d").to_ints(), ElementsAre(30));
  EXPECT_THAT(inputs.at("e").to_ints(), Each(1));
  EXPECT_THAT(inputs.at("f").to_floats(), Each(1));
  EXPECT_EQ(inputs.at("f").dtype(), DType::kFp16);
  EXPECT_THAT(inputs.at("g").to_floats(), Each(Ge(0.5)));
  EXPECT_THAT(inputs.at("h").to_ints(), ElementsAre(0));
  EXPECT_NEAR(deviation_of(inputs.at("t").to_floats()), 1, 0.15);
}

TEST(RandomInputs, TakeShapesThatGoTogether) {
  const auto shape_of_y = [](const std::string& flexibility, const std::map<std::string, Dims>& shapes) {
    const ir::Program program = program_of(
        R"((tensor<fp32, [?]> x, tensor<fp32, [2, ?]> y) [FlexibleShapeInformation = tuple<int32>((
           ("DefaultShapes", {{"x", [4]}, {"y", [2, 4]}}), )" +
            flexibility + "))]",
        "");
    return with_random_inputs(program.functions[0], {}, 0, shapes).at("y").shape();
  };
  const std::string listed =
      R"(("EnumeratedShapes", {{"a", {{"x", [4]}, {"y", [2, 4]}}}, {"b", {{"x", [3]}, {"y", [2, 9]}}}}))";
  const std::string ranged = R"(("RangeDims", {{"x", [[1, 8]]}, {"y", [[2, 2], [1, 8]]}}))";
  EXPECT_EQ(shape_of_y(listed, {}), Dims({2, 4}));
  EXPECT_EQ(shape_of_y(listed, {{"x", {3}}}), Dims({2, 9}));
  EXPECT_EQ(shape_of_y(ranged, {{"x", {7}}}), Dims({2, 7}));
  EXPECT_ERROR(shape_of_y(ranged, {{"z", {7}}}), "a shape is given for 'z', but the inputs are 'x', 'y'");
}

}  // namespace
}  // namespace milrun::runtime
