#include <cmath>
#include <limits>

#include "core/mapped_file.h"
#include "importers/coreml.h"
#include "kernels/decode.h"
#include "support/errors.h"
#include "support/shared.h"

namespace milrun::formats {
namespace {

using importers::read_mil_text;
using testing::ElementsAre;
using Dims = std::vector<int64_t>;

std::string program_with(const std::string& ops, const std::string& attributes = "") {
  return "program(1.3)\n{\n func main<ios18>(tensor<fp32, [1, ?]> x) " + attributes + " {\n" + ops + "\n} -> (y);\n}";
}

ir::Function parse_function(const std::string& ops, const std::string& attributes = "") {
  return read_mil_text(program_with(ops, attributes), "m.mil").functions.at(0);
}

ConstantPtr constant(const std::string& type, const std::string& literal) {
  const ir::Function function =
      parse_function(type + " c = const()[val = " + type + "(" + literal + ")]; fp32 y = f(x = c);");
  return function.values[function.body.ops.at(0).arg("x")].constant;
}

std::vector<float> elements(const std::string& type, const std::string& literal) {
  const ConstantPtr value = constant(type, literal);
  std::vector<float> result(value->shape.count());
  kernels::decode_floats(*value, 0, std::ssize(result), result.data());
  return result;
}

TEST(MilParser, ReadsLiterals) {
  const float infinity = std::numeric_limits<float>::infinity();
  EXPECT_THAT(elements("tensor<fp16, [2, 2]>", "[[0x1.8p+1, -0x1p-24], [-inf, 1.5]]"),
              ElementsAre(3, -0x1p-24, -infinity, 1.5));
  EXPECT_THAT(elements("tensor<fp32, [3]>", "[1, -2.5e-1, 0x0p+0]"), ElementsAre(1, -0.25, 0));
  EXPECT_TRUE(std::isnan(elements("fp16", "nan")[0]));
  EXPECT_THAT(elements("tensor<int32, []>", "-7"), ElementsAre(-7));
  EXPECT_THAT(elements("tensor<bool, [2]>", "[true, false]"), ElementsAre(1, 0));
  EXPECT_THAT(elements("tensor<int4, [3]>", "[-8, 7, -1]"), ElementsAre(-8, 7, -1));
  EXPECT_THAT(elements("tensor<uint3, [6]>", "[7, 0, 5, 1, 2, 7]"), ElementsAre(7, 0, 5, 1, 2, 7));
  EXPECT_THAT(elements("tensor<bf16, [1]>", "[-1.5]"), ElementsAre(-1.5));
  EXPECT_THAT(elements("tensor<fp8e4m3fn, [2]>", "[-1.5, 448]"), ElementsAre(-1.5, 448));
  EXPECT_THAT(elements("tensor<int32, [0]>", "[]"), ElementsAre());
  EXPECT_THAT(constant("string", R"x("a\"b\\ )>")x")->as<Strings>()->values, ElementsAre(R"x(a"b\ )>)x"));
}

TEST(MilParser, ReadsOperandsOfEveryKind) {
  const ir::Function function = parse_function(R"x(
    fp32 state, fp32 fp16 = split(x = x)[name = string("op_1)")];
    write_state(data = state, input = x);
    fp32 w = constexpr_cast()[name = string("w"), source_val = fp16(1)];
    fp32 y = concat<ios17>(axis = int32(0), values = (state, fp16, w));)x");
  const std::vector<ir::Op>& ops = function.body.ops;
  ASSERT_EQ(ops.size(), 4);
  EXPECT_TRUE(ops[1].outputs.empty());
  EXPECT_EQ(ops[1].line, 6);
  ASSERT_EQ(ops[2].args.size(), 1);
  EXPECT_EQ(function.constant(ops[2].arg("source_val"))->dtype, DType::kFp16);
  EXPECT_EQ(function.constant(ops[3].arg("axis"))->dtype, DType::kInt32);
  EXPECT_THAT(ops[3].find_arg("values")->values, ElementsAre(ops[0].outputs[0], ops[0].outputs[1], ops[2].outputs[0]));
}

TEST(MilParser, BlocksHaveTheirOwnNames) {
  const ir::Function function = parse_function(
      "fp32 y = while_loop(loop_vars = x) (fp32 a) { bool b = f(x = a); } -> (b) (fp32 a) { } -> (a, x);");
  const std::vector<ir::Block>& blocks = function.body.ops.at(0).blocks;
  ASSERT_EQ(blocks.size(), 2);
  EXPECT_NE(blocks[0].params, blocks[1].params);
  EXPECT_THAT(blocks[1].results, ElementsAre(blocks[1].params.at(0), function.body.params[0]));
}

TEST(MilParser, ReadsFlexibleShapesAndDefaults) {
  const auto input = [](const std::string& attributes) {
    return parse_function("fp32 y = f(x = x);", attributes).info.inputs.at(0);
  };
  const std::string start =
      R"([Other = int32(1), FlexibleShapeInformation = tuple<tuple<string, int32>>((("DefaultShapes", {{"x", [1, 4]}}), )";
  const Feature ranged = input(start + R"(("RangeDims", {{"x", [[1, 1], [2, -1]]}}))),
                                          CoreML_InputDefaultValues = dict<string, fp32>({{"x", 1.5}})])");
  EXPECT_EQ(ranged.shape, Dims({1, 4}));
  EXPECT_EQ(ranged.ranges.at(1).low, 2);
  EXPECT_EQ(ranged.ranges.at(1).high, -1);
  EXPECT_EQ(ranged.default_value, 1.5);
  EXPECT_THAT(
      input(start + R"(("EnumeratedShapes", {{"0a", {{"x", [1, 8]}}}, {"0b", {{"x", [1, 4]}}}})))])").enumerated_shapes,
      ElementsAre(Dims{1, 4}, Dims{1, 8}));
  EXPECT_EQ(input("").shape, Dims({1, 1}));
  EXPECT_ERROR(input(start + R"(("RangeDims", {{"x", [[1, 1]]}})))])"), "input 'x': it has ranges for 1 dimensions");
}

TEST(MilParser, PutsMainFirstAndSharesBlobs) {
  const std::string body = R"(<ios15>() { tensor<fp16, [2]> w = const()[val = tensor<fp16, [2]>(BLOBFILE(
      path = tensor<string, []>("@model_path/w.bin"), offset = tensor<uint64, []>(64)))]; } -> (w);)";
  const ir::Program program = read_mil_text("program(1.0) { func other" + body + "func main" + body + "}", "m.mil");
  EXPECT_EQ(program.functions.at(0).info.name, "main");
  ASSERT_EQ(program.blobs.size(), 1);
  EXPECT_EQ(program.blobs[0]->as<Dense>()->blob->offset, 64);
  EXPECT_FALSE(program.blobs[0]->is_loaded());
}

TEST(MilParser, NamesThePlaceAndTheCause) {
  const auto blob = [](const std::string& path) {
    return "fp32 y = f(x = fp32(BLOBFILE(path = string(\"" + path + "\"), offset = uint64(64))));";
  };
  std::string nested = "fp32 y = f()";
  for (int i = 0; i < 1000; ++i) nested += "{ f()";
  const std::pair<std::string, std::string> cases[] = {
      {"fp32 y = f(x = z);", "m.mil:4:16: 'z' is used, but nothing before it has that name"},
      {"fp32 y = f(x = x)", "m.mil:5:1: expected ';', found '}'"},
      {"fp32 x = f();", "'x' is defined twice"},
      {"fp32 y = f(x = x, x = x);", "f is given 'x' twice"},
      {"f() { fp32 y = f(); } -> ();", "'y' is used outside the block"},
      {"fp33 y = f();", "'fp33' is not a type"},
      {"tensor y = f();", "the angle-bracket types are missing"},
      {"tensor<fp32, [-1]> y = f();", "expected an integer of 0 or more"},
      {"tensor<fp32, [4294967296, 4294967296]> y = f();", "is too large"},
      {"fp32 y = f(x = int4(8));", "int4 cannot hold 8"},
      {"fp32 y = f(x = uint8(-1));", "uint8 cannot hold -1"},
      {"fp32 y = f(x = int32(1.5));", "found '1.5'"},
      {"fp32 y = f(x = tensor<int32, [3]>([1, 2]));", "has 2 entries along dimension 0"},
      {"fp32 y = const()[val = int32(1)];", "declared as tensor<fp32, []>, and its value is tensor<int32, []>"},
      {"fp32 y = const();", "needs one result and a 'val'"},
      {blob("@model_path/../w.bin"), "leaves the bundle"},
      {blob("@model_path//w.bin"), "leaves the bundle"},
      {blob("/w.bin"), "leaves the bundle"},
      {nested, "nested more than 32 deep"},
  };
  for (const auto& bad : cases) EXPECT_ERROR(parse_function(bad.first), bad.second);
  EXPECT_ERROR(read_mil_text("program(1.3) { func f<ios40>() {} -> (); }", "m.mil"), "the opset 'ios40' is unknown");
  std::string results = "x";
  for (int i = 0; i < 5000; ++i) results += ", x";
  EXPECT_ERROR(read_mil_text("program(1.3) { func f<ios18>(fp32 x) {} -> (" + results + "); }", "m.mil"),
               "more than 4096");
  EXPECT_ERROR(read_mil_text("<!DOCTYPE html>", "m.mil"), "a web page");
  EXPECT_ERROR(read_mil_text("", "m.mil"), "empty");
}

TEST(MilParser, RefusesEveryPrefixOfAProgram) {
  const std::string text = program_with(R"(fp32 y = f(x = tensor<fp16, [1]>([0x1p-1]))[name = string("y")];)");
  for (size_t size = 0; size < text.size(); ++size)
    EXPECT_ERROR(read_mil_text(text.substr(0, size), "m.mil"), "m.mil:");
}

using SharedPrograms = test::SharedTest;

TEST_F(SharedPrograms, EveryUndamagedOneParses) {
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(test::shared_folder())) {
    if (entry.path().extension() != ".mil" || entry.path().parent_path().filename() == "damaged") continue;
    EXPECT_EQ(test::error_of([&] { read_mil_text(map_file(entry.path()).text(), entry.path().string()); }), "no error");
    ++count;
  }
  EXPECT_GT(count, 40);
}

}  // namespace
}  // namespace milrun::formats
