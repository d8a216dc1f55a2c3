// Real models read to the same graph from each of their forms.
#include <algorithm>

#include "core/mapped_file.h"
#include "formats/fingerprint.h"
#include "formats/model_file.h"
#include "support/errors.h"
#include "support/shared.h"

namespace milrun::formats {
namespace {

namespace fs = std::filesystem;

std::string text_of(const ir::Value& value) {
  std::string text = to_string(value.type) + value.name;
  if (!value.constant) return text;
  if (const auto* strings = value.constant->as<Strings>()) return text + quoted_list(strings->values);
  const Dense& dense = *value.constant->as<Dense>();
  return text + (dense.blob ? std::to_string(dense.blob->offset) : std::string(milrun::text_of(dense.bytes)));
}

std::string text_of(const Feature& feature) {
  std::string text =
      fmt::format("{} {} {} {} {} {}", feature.name, feature.description, to_string(feature.dtype),
                  to_string(feature.shape), static_cast<int>(feature.color), feature.default_value.value_or(-1));
  for (const DimRange& range : feature.ranges) text += fmt::format(" {}..{}", range.low, range.high);
  return text;
}

/// A line for each feature and each op.
std::vector<std::string> listing(const ir::Function& function) {
  std::vector<std::string> lines{function.info.opset};
  for (const auto* features : {&function.info.inputs, &function.info.outputs, &function.info.states}) {
    for (const Feature& feature : *features) lines.push_back(text_of(feature));
  }
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    std::string& line = lines.emplace_back(op.kind);
    for (const ir::ValueId id : op.outputs) line += " " + text_of(function.values[id]);
    for (const ir::Arg& arg : op.args) {
      for (const ir::ValueId id : arg.values) line += " " + arg.name + "=" + text_of(function.values[id]);
    }
  });
  return lines;
}

fs::path form_in(const fs::path& folder, const std::string& extension) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == extension) return entry.path();
  }
  return {};
}

using Corpus = test::SharedTest;

TEST_F(Corpus, BothFormsReadToTheSameGraph) {
  std::vector<std::string> compared;
  for (const fs::directory_entry& folder : fs::directory_iterator(test::shared_folder() / "corpus")) {
    if (!folder.is_directory()) continue;
    const fs::path compiled = form_in(folder, ".mlmodelc");
    const fs::path package = form_in(folder, ".mlpackage");
    if (compiled.empty() || package.empty()) continue;
    const ir::Program from_text = read_model(compiled).program;
    const ir::Program from_protobuf = read_model(package).program;
    const std::vector<std::string> expected = listing(from_text.functions.at(0));
    const std::vector<std::string> got = listing(from_protobuf.functions.at(0));
    ASSERT_EQ(got.size(), expected.size()) << package;
    for (size_t i = 0; i < got.size(); ++i) ASSERT_EQ(got[i], expected[i]) << package;
    EXPECT_EQ(from_text.metadata, from_protobuf.metadata) << package;
    EXPECT_EQ(fingerprint(from_text), fingerprint(from_protobuf)) << package;
    compared.push_back(folder.path().filename());
  }
  EXPECT_THAT(compared, testing::IsSupersetOf(
                            {"parakeet-eou-encoder", "yolov8n-pipeline", "stateful-smoke", "silero-32ms-lut6"}));
}

TEST_F(Corpus, NeuralNetworksAreExplained) {
  for (const char* path : {"nn-mnist/MNISTClassifier.mlmodel", "nn-identity/identity.mlmodel",
                           "nn-card-digits/FourRecognize.mlmodel", "nn-card-digits/FourRecognize.mlmodelc"}) {
    EXPECT_ERROR(read_model(test::shared_folder() / "corpus" / path), "older NeuralNetwork model");
  }
}

TEST_F(Corpus, DamagedProgramsAreExplained) {
  const fs::path folder = test::shared_folder() / "programs/damaged";
  EXPECT_ERROR(read_model(folder / "byt5-decoder.types-stripped.mil"), "the angle-bracket types are missing");
  EXPECT_ERROR(read_model(folder / "qwen3-asr-decoder.pasted-and-cut.mil"), "line numbers pasted into it");
}

}  // namespace
}  // namespace milrun::formats
