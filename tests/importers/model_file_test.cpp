// Every form of a model, on files that the tests make.
#include "importers/model_file.h"

#include <sys/stat.h>

#include <random>

#include "kernels/decode.h"
#include "support/errors.h"
#include "support/model_files.h"
#include "support/temp_dir.h"

namespace milrun::importers {
namespace {

namespace fs = std::filesystem;
using namespace test;
using testing::ElementsAre;
using testing::Field;
using testing::Pair;
using Dims = std::vector<int64_t>;
using U64 = std::uint64_t;

const char* const kLfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 136\n";

std::string weighted_text() {
  return mil_text("tensor<fp32, [2]> x",
                  "tensor<fp32, [2]> y = add(x = x, y = " + blob_literal("fp32, [2]", 64) + ");");
}

/// y = x + the blob, where x is [1, ?].
std::string weighted_model(const std::string& description = "", const std::string& x = "x",
                           const std::string& y = "y") {
  const std::string blob =
      field(2, tensor_type({2})) + field(5, field(1, "@model_path/weights/weight.bin") + int_field(2, 64));
  const std::string constant = field(1, "const") + field(3, named("w", tensor_type({2}))) + map_field(5, "val", blob);
  const std::string add =
      field(1, "add") + operand("x", x) + operand("y", "w") + field(3, named(y, tensor_type({1, 2})));
  return program_model(description, {named(x, tensor_type({1, -1}))}, field(3, constant) + field(3, add) + field(2, y));
}

ir::Program load(const fs::path& path) {
  ModelFile model = read_model(path);
  model.weights.bind(model.program);
  return model.program;
}

std::vector<float> weights_of(const fs::path& path, int blob = 0) {
  const ir::Program program = load(path);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(program.blobs.at(blob)->as<Dense>()->bytes.data()) % sizeof(float), 0);
  std::vector<float> values(2);
  kernels::decode_floats(*program.blobs[blob], 0, 2, values.data());
  return values;
}

auto named_feature(const std::string& name) { return Field(&Feature::name, name); }

class ModelFiles : public testing::Test {
 protected:
  fs::path compiled(const std::string& text = weighted_text()) const {
    dir_.write("m.mlmodelc/weights/weight.bin", weight_file({3, 4}));
    return dir_.write("m.mlmodelc/model.mil", text).parent_path();
  }

  fs::path package(const std::string& model = weighted_model()) const {
    dir_.write("m.mlpackage/Data/other/root.mlmodel", model);
    dir_.write("m.mlpackage/Data/other/weights/weight.bin", weight_file({3, 4}));
    return dir_.write("m.mlpackage/Manifest.json", manifest_file("other/root.mlmodel")).parent_path();
  }

  FunctionInfo info_of(const fs::path& path) const { return read_model(path).program.functions.at(0).info; }

  TempDir dir_;
};

TEST_F(ModelFiles, EveryFormFindsItsWeights) {
  const fs::path zipped_package = dir_.write("p.zip", zip_file({{"__MACOSX/a/model.mil", "junk"},
                                                                {"a/Manifest.json", manifest_file("m.mlmodel")},
                                                                {"a/Data/m.mlmodel", weighted_model()},
                                                                {"a/Data/weights/weight.bin", weight_file({3, 4})}}));
  for (const fs::path& path : {compiled(), compiled() / "", compiled() / "model.mil", package(),
                               package() / "Data/other/root.mlmodel", zipped_package, zipped_package / "a"}) {
    EXPECT_THAT(weights_of(path), ElementsAre(3, 4)) << path;
  }
  for (const std::string padding : {"", "1", "12", "123"}) {
    const std::string zip =
        zip_file({{"pad", padding}, {"model.mil", weighted_text()}, {"weights/weight.bin", weight_file({3, 4})}});
    EXPECT_THAT(weights_of(dir_.write("c.zip", zip)), ElementsAre(3, 4));
  }
}

TEST_F(ModelFiles, LinksIntoACacheKeepTheFolderAsNamed) {
  dir_.write("blobs/aa", weighted_text());
  dir_.write("blobs/bb", weight_file({3, 4}));
  const fs::path model = dir_.path() / "snapshots/m.mlmodelc";
  fs::create_directories(model / "weights");
  fs::create_symlink("../../blobs/aa", model / "model.mil");
  fs::create_symlink("../../../blobs/bb", model / "weights/weight.bin");
  EXPECT_THAT(weights_of(model), ElementsAre(3, 4));
  EXPECT_THAT(weights_of(model / "model.mil"), ElementsAre(3, 4));
}

TEST_F(ModelFiles, BadWeightsAreNamed) {
  const fs::path model = compiled();
  const std::string good = weight_file({3, 4});
  const auto patched = [&](size_t at, const std::string& bytes) {
    return std::string(good).replace(at, bytes.size(), bytes);
  };
  const std::pair<std::string, std::string> cases[] = {
      {kLfsPointer, "weight.bin is a Git LFS pointer"},
      {"", "weight.bin: the file is too short"},
      {good.substr(0, 100), "too short"},
      {good.substr(0, good.size() - 1), "too short"},
      {patched(4, raw_bytes(7)), "not a Core ML weight file"},
      {patched(64, raw_bytes(0)), "no blob starts at offset 64"},
      {patched(68, raw_bytes(1)), "is 8 bytes of fp16, and the program expects fp32 [2]"},
      {patched(68, raw_bytes(99)), "unknown type 99"},
      {patched(80, raw_bytes(~U64{0})), "too short"},
      {weight_file({1, 2, 3}), "is 12 bytes"},
  };
  for (const auto& bad : cases) {
    dir_.write("m.mlmodelc/weights/weight.bin", bad.first);
    EXPECT_ERROR(load(model), bad.second);
  }
  fs::remove(model / "weights/weight.bin");
  EXPECT_ERROR(load(model), "--random-weights");
  ASSERT_EQ(mkfifo((model / "weights/weight.bin").c_str(), 0600), 0);
  EXPECT_ERROR(load(model), "not a regular file");
}

TEST_F(ModelFiles, BadPackagesAreNamed) {
  const fs::path model = package();
  const std::pair<std::string, std::string> manifests[] = {
      {"{\"itemInfo", "Manifest.json: it is not valid JSON"},
      {"[]", "no rootModelIdentifier"},
      {R"({"rootModelIdentifier": "B", "itemInfoEntries": 3})", "no path for the root model"},
      {manifest_file("../../m.mlmodel"), "leaves the bundle"},
      {manifest_file("/m.mlmodel"), "leaves the bundle"},
      {manifest_file("gone.mlmodel"), "Data/gone.mlmodel, is missing"},
  };
  for (const auto& bad : manifests) {
    dir_.write("m.mlpackage/Manifest.json", bad.first);
    EXPECT_ERROR(load(model), bad.second);
  }
  const std::string good = weighted_model();
  for (size_t size = 0; size < good.size(); ++size) EXPECT_ERROR(load(package(good.substr(0, size))), "truncated");
  EXPECT_ERROR(load(package(good + int_field(1, 11))), "specification version is 11");
  EXPECT_ERROR(load(package(kLfsPointer)), "Git LFS pointer");
  EXPECT_ERROR(load(package(int_field(1, 4) + field(500, ""))), "the network has no output");
  EXPECT_ERROR(load(package(int_field(1, 4) + field(402, ""))), "the tree ensemble classifier has no MIL ops");
  EXPECT_ERROR(load(package(weighted_model(field(1, feature("z", ""))))), "the input 'z', which the program lacks");
}

TEST_F(ModelFiles, BadPathsAndArchivesAreNamed) {
  const auto load_zip = [&](const std::string& bytes) { load(dir_.write("m.zip", bytes)); };
  const std::string good = zip_file({{"m/model.mil", weighted_text()}});
  EXPECT_ERROR(load_zip(good), "m.zip/m/weights/weight.bin is missing");
  EXPECT_ERROR(load_zip(good.substr(0, good.size() / 2)), "cut short");
  EXPECT_ERROR(load_zip(std::string(good).replace(good.find("main"), 4, "mian")), "checksum");
  EXPECT_ERROR(load_zip(zip_file({{"m/../../model.mil", ""}})), "leaves the bundle");
  EXPECT_ERROR(load_zip(zip_file({{"a" + std::string(40, '/') + "model.mil", ""}})), "folders deep");
  EXPECT_ERROR(load_zip(zip_file({{"notes.txt", ""}})), "holds no Core ML model");
  EXPECT_ERROR(load_zip(zip_file({{"a/model.mil", ""}, {"b.mlmodel", ""}})), "holds 'a/', 'b.mlmodel'; name one");
  EXPECT_ERROR(load(dir_.path() / "absent.mlmodelc"), "absent.mlmodelc: No such file");
  EXPECT_ERROR(load(dir_.write("m.bin", "\x12\x01")), "is not a Core ML model");
  EXPECT_ERROR(load(dir_.write("m.onnx", "\x12\x01")), "is an ONNX model");
  EXPECT_ERROR(load(dir_.write("old/model.espresso.net", "{}").parent_path()), "old/coremldata.bin: No such file");
  EXPECT_ERROR(load(dir_.write("cut/coremldata.bin", archive_file("")).parent_path()), "model.mil is missing");
}

TEST_F(ModelFiles, AFolderStandsForItsOneModel) {
  const auto folder = compiled().parent_path();
  EXPECT_EQ(read_model(folder).program.source, read_model(compiled()).program.source);
  dir_.write("more/other.mil", "");
  EXPECT_ERROR(load(folder), "holds 2 models: 'm.mlmodelc', 'more/other.mil'; name one");
}

TEST_F(ModelFiles, DamagedBytesGiveErrorsOnly) {
  const std::string model =
      weighted_model(field(1, feature("x", array_feature({1, 2}))) + field(10, feature("y", array_feature({}))));
  const std::pair<std::string, std::string> files[] = {
      {"a.mlmodel", model}, {"a.mil", weighted_text()}, {"a.zip", zip_file({{"a.mlmodel", model}})}};
  std::mt19937 random(1);
  int refused = 0;
  for (const auto& [name, good] : files) {
    for (int trial = 0; trial < 1000; ++trial) {
      std::string bytes = good;
      for (int i = 0; i <= trial % 3; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
      const fs::path path = dir_.write(name, bytes);
      refused += error_of([&] { read_model(path); }) != "no error" ? 1 : 0;
    }
  }
  EXPECT_GT(refused, 1500);
}

TEST_F(ModelFiles, APackageTakesShapesAndDefaultsFromItsDescription) {
  const auto input = [&](const std::string& type) {
    return info_of(package(weighted_model(field(1, feature("x", type))))).inputs.at(0);
  };
  const auto range = [](int low, int high) { return field(1, int_field(1, low) + int_field(2, high)); };
  const Feature ranged =
      input(array_feature({1, 2}, field(31, range(1, 1) + range(2, -1)) + double_field(61, 0.5)) + int_field(1000, 1));
  EXPECT_EQ(ranged.shape, Dims({1, 2}));
  EXPECT_EQ(ranged.ranges.at(1).low, 2);
  EXPECT_EQ(ranged.ranges.at(1).high, -1);
  EXPECT_EQ(ranged.default_value, 0.5);
  const Feature listed =
      input(array_feature({1, 2}, field(21, field(1, field(1, "\1\2")) + field(1, field(1, "\1\1")))));
  EXPECT_THAT(listed.enumerated_shapes, ElementsAre(Dims{1, 2}, Dims{1, 1}));
  EXPECT_FALSE(listed.default_value.has_value());
  EXPECT_ERROR(input(image_feature(2, 2, 20)), "input 'x': its default shape is [1, 3, 2, 2]");
}

TEST_F(ModelFiles, ACompiledBundleTakesOrderImagesAndDefaultFunctionFromItsDescription) {
  const std::string function = "<ios18>(tensor<fp32, [1, 3, 2, 4]> a, fp32 b) {} -> (a, b);";
  const fs::path model = compiled("program(1.3) { func f" + function + "func g" + function + "}");
  const auto check = [&] {
    const ir::Program program = read_model(model).program;
    const FunctionInfo& info = program.functions.at(0).info;
    EXPECT_EQ(info.name, "g");
    EXPECT_THAT(info.inputs, ElementsAre(named_feature("b"), Field(&Feature::color, ColorLayout::kBgr)));
    EXPECT_THAT(info.outputs, ElementsAre(named_feature("b"), named_feature("a")));
    EXPECT_THAT(program.metadata, ElementsAre(Pair("author", "me"), Pair("k", "v")));
  };
  EXPECT_EQ(info_of(model).name, "f");
  const std::string a = feature("a", image_feature(4, 2, 30));
  const std::string b = feature("b", array_feature({1}));
  dir_.write(model / "coremldata.bin",
             archive_file(field(20, field(1, "g") + field(2, b) + field(2, a) + field(3, b) + field(3, a)) +
                          field(21, "g") + field(100, field(3, "me") + map_field(100, "k", "v"))));
  check();
  dir_.write(model / "coremldata.bin", kLfsPointer);
  dir_.write(model / "metadata.json",
             R"([{"author": "me", "userDefinedMetadata": {"k": "v"}, "defaultFunctionName": "g",
      "functions": [{"name": "g", "inputSchema": [{"name": "b"}, {"name": "a", "colorspace": "BGR"}],
                     "outputSchema": [{"name": "b"}, {"name": "a"}]}]}])");
  check();
  dir_.write(model / "coremldata.bin", archive_file("").substr(0, 40));
  EXPECT_ERROR(read_model(model), "coremldata.bin: the file is cut short");
}

TEST_F(ModelFiles, ClassifiersKeepTheirLabelsInEitherForm) {
  const std::string description = field(10, feature("best", field(3, ""))) +
                                  field(10, feature("scores", field(6, ""))) + field(11, "best") + field(12, "scores");
  const auto check = [&](const fs::path& path, const std::vector<std::string>& labels) {
    const FunctionInfo info = info_of(path);
    EXPECT_THAT(info.outputs, ElementsAre(named_feature("scores")));
    EXPECT_EQ(info.classes.value().labels, labels);
    EXPECT_EQ(info.classes->labels_are_integers, labels[0] == "7");
    EXPECT_EQ(info.classes->label_output, "best");
    EXPECT_EQ(info.classes->scores_output, "scores");
  };
  const fs::path model = compiled();
  dir_.write(model / "coremldata.bin",
             archive_file(description, raw_bytes(U64{403}, U64{100}, U64{2}, U64{1}, 'a', U64{1}, 'b')));
  check(model, {"a", "b"});
  dir_.write(model / "coremldata.bin",
             archive_file(description, raw_bytes(U64{403}, U64{101}, U64{2}, U64{7}, int64_t{-1})));
  check(model, {"7", "-1"});
  dir_.write(model / "coremldata.bin", archive_file(description, raw_bytes(U64{403}, U64{101}, U64{1}, U64{7})));
  EXPECT_ERROR(read_model(model), "has 1 labels, and its probabilities are tensor<fp32, [2]>");

  const auto label = [](const std::string& text) { return field(1, field(3, field(1, field(4, field(1, text))))); };
  const std::string labels =
      field(2, field(2, field(1, tensor_type({}, 2)))) + field(3, field(3, label("a") + label("b")));
  const std::string classify = field(1, "classify") + operand("probabilities", "x") +
                               map_field(2, "classes", field(1, field(2, labels))) +
                               field(3, named("best", tensor_type({}, 2))) + field(3, named("scores", field(4, "")));
  check(package(program_model(description, {named("x", tensor_type({2}))},
                              field(3, classify) + field(2, "best") + field(2, "scores"))),
        {"a", "b"});
}

TEST_F(ModelFiles, PipelinesBecomeOneFunction) {
  const std::string description =
      field(1, feature("x", array_feature({1, 2}))) + field(10, feature("z", array_feature({})));
  const auto pipeline = [&](const std::string& stages) {
    return int_field(1, 9) + field(2, description) + field(202, stages);
  };
  const ir::Function joined =
      load(package(pipeline(field(1, weighted_model()) + field(1, weighted_model("", "y", "z"))))).functions.at(0);
  ASSERT_EQ(joined.body.ops.size(), 2);
  EXPECT_THAT(joined.body.params, ElementsAre(joined.body.ops[0].arg("x")));
  EXPECT_THAT(joined.body.ops[0].outputs, ElementsAre(joined.body.ops[1].arg("x")));
  EXPECT_EQ(joined.body.results, joined.body.ops[1].outputs);
  EXPECT_ERROR(load(package(pipeline(field(1, weighted_model("", "q", "z"))))),
               "stage 0: it takes 'q', which is neither");
  EXPECT_ERROR(load(package(pipeline(field(1, weighted_model())))), "no stage gives the output 'z'");
  std::string nested = weighted_model("", "x", "z");
  for (int depth = 0; depth < 200; ++depth) nested = pipeline(field(1, nested));
  EXPECT_ERROR(load(package(nested)), "more than 128 deep");

  const std::string outer = field(1, feature("x", array_feature({2}))) + field(10, feature("y", array_feature({})));
  const fs::path folder =
      dir_.write("p/coremldata.bin", archive_file(outer, raw_bytes(U64{1}, U64{202}), 202)).parent_path();
  EXPECT_ERROR(load(folder), "model0 is missing");
  fs::rename(compiled(), folder / "model0");
  EXPECT_THAT(weights_of(folder), ElementsAre(3, 4));
}

}  // namespace
}  // namespace milrun::importers
