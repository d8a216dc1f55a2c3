#include "exporters/coreml/model_writer.h"

#include "exporters/coreml/mil_printer.h"
#include "exporters/coreml/mil_proto_writer.h"
#include "formats/archive.h"
#include "formats/json_files.h"
#include "formats/proto_fields.h"

namespace milrun::exporters::coreml {
namespace {

using namespace formats;
using namespace formats::fields;

// The identifiers only have to differ within a package. Fixed ones make the output repeatable.
constexpr std::string_view kManifestText = R"({
    "fileFormatVersion": "1.0.0",
    "itemInfoEntries": {
        "6D696C72-756E-4000-8000-000000000001": {
            "author": "com.apple.CoreML",
            "description": "CoreML Model Specification",
            "name": "model.mlmodel",
            "path": "com.apple.CoreML/model.mlmodel"
        },
        "6D696C72-756E-4000-8000-000000000002": {
            "author": "com.apple.CoreML",
            "description": "CoreML Model Weights",
            "name": "weights",
            "path": "com.apple.CoreML/weights"
        }
    },
    "rootModelIdentifier": "6D696C72-756E-4000-8000-000000000001"
}
)";

std::string model_message(const ModelTree& tree) {
  if (!tree.whole_model.empty()) return tree.whole_model;
  ProtoBuilder contents;
  if (tree.kind == kMlProgram) contents = write_mil_proto(tree.program);
  for (const ModelTree& stage : tree.stages) contents.text(PipelineField::kStages, model_message(stage));
  for (const std::string& name : tree.stage_names) contents.text(PipelineField::kStageNames, name);
  if (is_pipeline(tree.kind) && tree.kind != kPipeline) contents = ProtoBuilder().message(kContents, contents);
  return ProtoBuilder()
      .integer(ModelField::kSpecificationVersion, tree.specification_version)
      .text(ModelField::kDescription, tree.description)
      .message(static_cast<int>(tree.kind), contents)
      .bytes();
}

template <class Number>
std::string little_endian(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string with_length(const std::string& text) { return little_endian<std::uint64_t>(text.size()) + text; }

int64_t container_version(const ModelTree& tree) {
  if (tree.kind != kMlProgram) return 1;
  return tree.specification_version <= 7 ? 5 : tree.specification_version;
}

std::string tag_of(const ModelTree& tree) {
  std::string tag = tree.whole_model.empty() ? "generic" : "spec";
  for (size_t i = 0; i < tree.stages.size(); ++i) {
    tag += fmt::format(".model{}v{}.0.0{}", i, container_version(tree.stages[i]), tag_of(tree.stages[i]));
  }
  return tag;
}

/// coremldata.bin has a place for one list of labels. With several functions, the text keeps its `classify` ops.
bool has_labels_in_archive(const ModelTree& tree) {
  return tree.program.functions.size() == 1 && tree.program.functions[0].info.classes;
}

std::string labels_trailer(const Classes& classes) {
  std::string bytes = little_endian<std::uint64_t>(kNeuralNetworkClassifier);
  bytes += little_endian(classes.labels_are_integers ? kIntegerLabelsCode : kStringLabelsCode);
  bytes += little_endian<std::uint64_t>(classes.labels.size());
  for (const std::string& label : classes.labels) {
    bytes += classes.labels_are_integers ? little_endian<int64_t>(std::stoll(label)) : with_length(label);
  }
  return bytes + with_length(classes.scores_output) + little_endian<std::uint64_t>(0);
}

std::string trailer_of(const ModelTree& tree) {
  if (is_pipeline(tree.kind)) return little_endian<std::uint64_t>(tree.stages.size()) + little_endian(tree.kind);
  if (has_labels_in_archive(tree)) return labels_trailer(*tree.program.functions[0].info.classes);
  std::string bytes;
  for (size_t i = 0; i < tree.program.functions.size(); ++i)
    bytes += little_endian(tree.kind) + little_endian<int64_t>(0);
  return bytes;
}

std::string archive_bytes(const ModelTree& tree) {
  std::string bytes = little_endian<std::uint32_t>(tree.kind) + little_endian<std::uint32_t>(container_version(tree));
  // The meaning of these 20 bytes is unknown. The compiler sets one of them in a pipeline.
  bytes += std::string(12, '\0') + little_endian<std::uint64_t>(is_pipeline(tree.kind) ? 1 : 0);
  bytes += with_length(tag_of(tree));
  bytes += little_endian<std::uint32_t>(tree.specification_version) + std::string(kZerosAfterVersion, '\0');
  return bytes + (tree.whole_model.empty() ? with_length(tree.description) + trailer_of(tree) : tree.whole_model);
}

}  // namespace

void write_package(const ModelTree& tree, FileWriter write) {
  write(std::string(kPackageModelFolder) + "model.mlmodel", model_message(tree));
  write(kManifestFile, kManifestText);
}

void write_compiled_model(const ModelTree& tree, const std::string& folder, FileWriter write) {
  write(folder + kArchiveFile, archive_bytes(tree));
  if (tree.kind == kMlProgram) {
    write(folder + kProgramFile,
          print_mil(tree.program, tree.specification_version,
                    has_labels_in_archive(tree) ? ClassifierForm::kProbabilities : ClassifierForm::kClassifyOp));
  }
  for (size_t i = 0; i < tree.stages.size(); ++i) write_compiled_model(tree.stages[i], folder + stage_folder(i), write);
}

}  // namespace milrun::exporters::coreml
