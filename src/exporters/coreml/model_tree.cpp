#include "exporters/coreml/model_tree.h"

#include <algorithm>
#include <utility>

#include "core/place.h"
#include "exporters/coreml/description_writer.h"
#include "formats/archive.h"
#include "formats/proto_fields.h"
#include "importers/coreml.h"
#include "importers/model_file.h"

namespace milrun::exporters::coreml {
namespace {

using namespace formats;
using namespace formats::fields;

constexpr int64_t specification_of(int opset) { return opset - 9; }

ModelTree read_protobuf_tree(const ProtoMessage& model, const std::string& folder) {
  ModelTree tree{.kind = kind_of(model),
                 .specification_version = model.integer(ModelField::kSpecificationVersion),
                 .description = model.message(ModelField::kDescription).joined(),
                 .folder = folder};
  if (tree.kind == kMlProgram) {
    importers::StageBudget budget;
    tree.program = importers::read_model_proto(model, budget);
  } else if (is_pipeline(tree.kind)) {
    const ProtoMessage pipeline = pipeline_of(model);
    for (const ProtoMessage& stage : pipeline.messages(PipelineField::kStages))
      tree.stages.push_back(read_protobuf_tree(stage, folder));
    for (const ProtoMessage& name : pipeline.messages(PipelineField::kStageNames))
      tree.stage_names.emplace_back(name.bytes());
  } else {
    tree.whole_model = model.bytes();
  }
  return tree;
}

ModelTree read_compiled_tree(const Bundle& bundle, const std::string& folder) {
  const bool has_archive = bundle.is_readable(folder + kArchiveFile);
  const SharedBytes file = has_archive ? bundle.contents(folder + kArchiveFile) : SharedBytes();
  const Archive archive = has_archive ? read_archive(file.text()) : Archive();
  ModelTree tree{.specification_version = archive.specification_version,
                 .description = std::string(archive.description_message.bytes()),
                 .folder = folder};
  if (bundle.has(folder + kProgramFile)) {
    importers::StageBudget budget;
    tree.program = importers::read_compiled_model(bundle, folder, budget);
    return tree;
  }
  if (archive.whole_model) return read_protobuf_tree(*archive.whole_model, folder);
  tree.kind = archive.kind;
  for (std::uint64_t i = 0; i < archive.stages; ++i) {
    tree.stages.push_back(read_compiled_tree(bundle, folder + stage_folder(i)));
  }
  return tree;
}

/// Works out the description and the version of each program that has none.
void complete(ModelTree& tree) {
  std::ranges::for_each(tree.stages, complete);
  if (tree.kind != kMlProgram) return;
  if (tree.description.empty()) tree.description = write_description(tree.program);
  int opset = needs_function_list(tree.program) ? 18 : 0;
  for (const ir::Function& function : tree.program.functions) opset = std::max(opset, function.opset);
  tree.specification_version = std::max(tree.specification_version, specification_of(opset));
}

}  // namespace

ModelTree read_model_tree(const ModelLocation& location) {
  // Reading it as for a run finds all faults, with their places, and bounds the number of stages.
  ModelTree tree{.program = importers::read_model(location).program, .folder = location.folder};
  const std::string source = tree.program.source;
  if (location.form == ModelLocation::kCompiled) tree = read_compiled_tree(*location.bundle, location.folder);
  if (location.form == ModelLocation::kProtobuf) {
    tree = read_protobuf_tree(ProtoMessage(location.file.text()), location.folder);
  }
  at_place(source, [&] { complete(tree); });
  return tree;
}

}  // namespace milrun::exporters::coreml
