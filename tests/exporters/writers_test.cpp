// What the writers write reads back to the same graph. tests/python/test_convert.py has coremltools read it.
#include <algorithm>
#include <set>

#include "exporters/coreml/model_writer.h"
#include "importers/model_file.h"
#include "milrun/convert.h"
#include "milrun/model.h"
#include "support/errors.h"
#include "support/listing.h"
#include "support/model_files.h"
#include "support/shared.h"
#include "support/temp_dir.h"

namespace milrun::exporters::coreml {
namespace {

namespace fs = std::filesystem;
using formats::locate_model;
using importers::read_model;
using test::listing;
using test::mil_text;

/// Names the values that are not in the interface by the order in which ops mention them.
void number_values(ir::Function& function) {
  std::set<ir::ValueId> named(function.body.params.begin(), function.body.params.end());
  named.insert(function.body.results.begin(), function.body.results.end());
  const auto number = [&](ir::ValueId id) {
    if (named.insert(id).second) function.values[id].name = std::to_string(named.size());
  };
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    ir::for_each_read(op, number);
    std::ranges::for_each(op.outputs, number);
    for (const ir::Block& block : op.blocks) std::ranges::for_each(block.params, number);
  });
}

/// Writes a package, and a compiled model from that. It leaves the weights out, so that it needs none.
void expect_round_trip(const fs::path& source, bool repeats_names = false) {
  SCOPED_TRACE(source);
  const test::TempDir folder;
  const auto write = [&](const std::string& path, std::string_view contents) { folder.write(path, contents); };
  write_package(read_model_tree(locate_model(source)),
                [&](const std::string& path, std::string_view contents) { write("package/" + path, contents); });
  write_compiled_model(read_model_tree(locate_model(folder.path() / "package")), "compiled/", write);

  const auto read = [&](const fs::path& path) {
    ir::Program program = read_model(path).program;
    if (repeats_names) std::ranges::for_each(program.functions, number_values);
    return program;
  };
  const ir::Program original = read(source);
  for (const char* form : {"package", "compiled"}) {
    const ir::Program copy = read(folder.path() / form);
    EXPECT_EQ(copy.metadata, original.metadata) << form;
    ASSERT_EQ(copy.functions.size(), original.functions.size()) << form;
    EXPECT_EQ(copy.functions[0].info.name, original.functions[0].info.name) << form;
    for (const ir::Function& function : original.functions) {
      const std::vector<std::string> expected = listing(function);
      const std::vector<std::string> got = listing(*std::ranges::find_if(
          copy.functions, [&](const ir::Function& other) { return other.info.name == function.info.name; }));
      ASSERT_EQ(got.size(), expected.size()) << form;
      for (size_t i = 0; i < got.size(); ++i) ASSERT_EQ(got[i], expected[i]) << form;
    }
  }
}

void expect_text_round_trip(const std::string& text) { expect_round_trip(test::TempDir().write("model.mil", text)); }

using RealModels = test::SharedTest;

TEST_F(RealModels, KeepTheirGraphsThroughBothForms) {
  std::vector<std::string> converted;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(test::shared_folder() / "corpus")) {
    const fs::path& path = entry.path();
    const std::string name = path.lexically_relative(test::shared_folder() / "corpus").begin()->string();
    // In case-cond, `resample` has two arguments that a package must not have.
    if (name.starts_with("nn-") || name == "case-cond") continue;
    if (path.extension() != ".mlmodelc" && path.extension() != ".mlpackage" && path.extension() != ".mil") continue;
    if (path.filename() == "model.mil" && path.parent_path().extension() == ".mlmodelc") continue;
    expect_round_trip(path, name == "dtln-aec-128-part1");
    converted.push_back(name);
  }
  EXPECT_THAT(converted, testing::IsSupersetOf({"yolov8n-pipeline", "mnist-classifier", "dtln-aec-128-part1",
                                                "case-multifunction", "minilm-w8a8", "tts-decoder-ios26"}));
}

TEST_F(RealModels, TheFiveProgramsKeepTheirGraphs) {
  for (const char* name : {"byt5-decoder", "conformer-int8", "modernbert-nli", "parakeet-lut2", "qwen3-asr-decoder"}) {
    expect_round_trip(test::shared_folder() / "programs" / (std::string(name) + ".mil"));
  }
}

TEST(Writers, KeepEveryKindOfLiteral) {
  expect_text_round_trip(mil_text("tensor<fp32, [1]> x", R"(
      tensor<fp32, [1]> y = any(x = x, a = tensor<fp16, [6]>([0x1p-24, -0x0p+0, inf, -inf, nan, 65504]),
        b = tensor<fp32, [2, 1]>([[0x1p-149], [0.1]]), c = fp64(0x1p-1074), d = tensor<bf16, [1]>([-3.5]),
        e = tensor<int4, [3]>([-8, 7, -1]), f = tensor<uint3, [5]>([7, 0, 5, 2, 6]), g = tensor<uint6, [3]>([63, 1, 42]),
        h = tensor<int8, [2]>([-128, 127]), i = int16(-32768), j = uint16(65535), k = int32(-2147483648),
        l = uint32(4294967295), m = int64(-9223372036854775808), n = uint64(18446744073709551615),
        o = tensor<bool, [2]>([true, false]), p = tensor<string, [3]>(["", "a \"b\" \\", "é"]),
        q = tensor<int32, [2, 0]>([]), r = tensor<fp32, [0]>([]), s = (x, fp32(1)), t = ());)"));
}

TEST(Writers, DefineAConstantWhereAllItsReadersSeeIt) {
  expect_text_round_trip(mil_text("tensor<fp32, [1]> x", R"(
      tensor<fp32, [1]> both = const()[val = tensor<fp32, [1]>([2])];
      tensor<fp32, [1]> later = const()[val = tensor<fp32, [1]>([3])];
      tensor<fp32, [1]> z = cond(pred = bool(true))
        { tensor<fp32, [1]> a = add(x = both, y = later); } -> (a)
        { tensor<fp32, [1]> own = const()[val = tensor<fp32, [1]>([4])];
          tensor<fp32, [1]> b = add(x = both, y = own); } -> (b);
      tensor<fp32, [1]> y = add(x = z, y = later);)"));
}

TEST(Writers, KeepAMixtureOfRangesAndEnumeratedShapes) {
  expect_text_round_trip(R"(program(1.3) { func main<ios18>(tensor<fp32, [?]> a, tensor<int32, [?]> b)
      [CoreML_InputDefaultValues = dict<string, fp32>({{"b", -3}}), FlexibleShapeInformation = tuple<string>((
        ("DefaultShapes", {{"a", [4]}, {"b", [2]}}), ("EnumeratedShapes", {{"1", {{"a", [4]}}}, {"2", {{"a", [9]}}}})))]
      { tensor<fp32, [?]> y = relu(x = a); } -> (y); })");
}

TEST(Writers, KeepAClassifierAmongSeveralFunctions) {
  expect_text_round_trip(R"(program(1.3) {
      func sort<ios18>(tensor<fp32, [2]> x) {
        string best, dict<string, fp64> odds = classify(classes = list<string, 2>(["a", "b"]), probabilities = x);
      } -> (best, odds);
      func other<ios17>(tensor<fp32, [2]> x) { tensor<fp32, [2]> y = relu(x = x); } -> (y); })");
}

TEST(Convert, GivesRepeatedNamesNumbers) {
  const test::TempDir folder;
  const fs::path source = folder.write("model.mil", mil_text("tensor<fp32, [1]> x", R"(
      tensor<fp32, [1]> y = cond(pred = bool(false))
        { tensor<fp32, [1]> y = mul(x = x, y = fp32(2)); } -> (y)
        { tensor<fp32, [1]> y = mul(x = x, y = fp32(5)); } -> (y);)"));
  convert(source, folder.path() / "a.mlmodelc");
  const Model model(folder.path() / "a.mlmodelc");
  EXPECT_EQ(model.predict({{"x", Tensor({1}, std::vector<float>{3})}}).at("y").to_floats(), std::vector<float>{15});
  EXPECT_THAT(listing(read_model(folder.path() / "a.mlmodelc").program.functions[0]),
              testing::Contains(testing::HasSubstr("y_2")));
}

TEST(Convert, KeepsWeightFilesOfTheSameNameApart) {
  const test::TempDir folder;
  std::string other = test::blob_literal("fp32, [1]", 64);
  other.replace(other.find("weights/"), 7, "more");
  folder.write("weights/weight.bin", test::weight_file({10}));
  folder.write("more/weight.bin", test::weight_file({3}));
  const std::string op =
      "tensor<fp32, [1]> y = sub(x = " + test::blob_literal("fp32, [1]", 64) + ", y = " + other + ");";
  convert(folder.write("model.mil", mil_text("", op)), folder.path() / "a.mlpackage");
  EXPECT_EQ(Model(folder.path() / "a.mlpackage").predict({}).at("y").to_floats(), std::vector<float>{7});
  // The two literals have become constants with names, as coremltools needs.
  EXPECT_THAT(listing(read_model(folder.path() / "a.mlpackage").program.functions[0]).back(),
              testing::HasSubstr("y_x"));
  EXPECT_TRUE(fs::exists(folder.path() / "a.mlpackage/Data/com.apple.CoreML/weights/1-weight.bin"));
}

TEST(Convert, LeavesNothingWhenItFailsOrIsCancelled) {
  const test::TempDir input;
  const test::TempDir output;
  const fs::path package = output.path() / "a.mlpackage";
  const auto convert_ops = [&](const std::string& ops, const ConvertOptions& options = {}) {
    convert(input.write("model.mil", mil_text("tensor<fp32, [1]> x", ops)), package, options);
  };
  const std::string add = "tensor<fp32, [1]> y = add(x = x, y = " + test::blob_literal("fp32, [1]", 64) + ");";
  EXPECT_ERROR(convert_ops(add), "weights/weight.bin is missing");
  input.write("weights/weight.bin", test::weight_file({1, 2}));
  EXPECT_ERROR(convert_ops(add), "belongs to another model");
  input.write("weights/weight.bin", test::weight_file({1}));
  EXPECT_ERROR(convert_ops(add, {.cancelled = [] { return true; }}), "cancelled");
  EXPECT_ERROR(convert_ops("tensor<bool, [1]> y = less(x = x, y = x);"), "model.mil: 'y' is bool");
  EXPECT_ERROR(convert_ops("tensor<fp32, [1]> y = custom_layer(x = x);"), "function 'main': it has a custom_layer");
  EXPECT_TRUE(fs::is_empty(output.path()));
}

}  // namespace
}  // namespace milrun::exporters::coreml
