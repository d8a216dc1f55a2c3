#include "formats/compiled_model.h"

#include "core/place.h"
#include "formats/archive.h"
#include "formats/json_files.h"
#include "formats/mil_parser.h"
#include "formats/model_proto.h"
#include "formats/weight_file.h"

namespace milrun::formats {
namespace {

constexpr const char* kMetadataFile = "metadata.json";
constexpr const char* kNeuralNetworkFile = "model.espresso.net";

ir::Program read_program(const Bundle& bundle, const std::string& folder) {
  const std::string path = folder + kProgramFile;
  ir::Program program = parse_mil(bundle.open(path, "the program").text(), bundle.name_of(path));
  const bool has_archive = bundle.is_readable(folder + kArchiveFile);
  const std::string described_in = folder + (has_archive ? kArchiveFile : kMetadataFile);
  if (!has_archive && !bundle.is_readable(described_in)) return program;
  const SharedBytes file = bundle.contents(described_in);
  try {
    const ModelDescription description =
        has_archive ? read_archive(file.text()).description : read_metadata_json(file.text());
    apply_description(description, program);
  } catch (const Error& error) {
    fail("{}: {}. To run the program without this file, name {} as the model", bundle.name_of(described_in),
         error.what(), bundle.name_of(path));
  }
  return program;
}

std::vector<ir::Program> read_stages(const Bundle& bundle, const std::string& folder, std::uint64_t count,
                                     StageBudget& budget) {
  std::vector<ir::Program> stages;
  for (std::uint64_t i = 0; i < count; ++i) {
    at_place(bundle.name_of(folder), [&] { budget.spend(); });
    const std::string name = stage_folder(i);
    if (!is_compiled_model(bundle, folder + name))
      fail("the pipeline's stage {} is missing", bundle.name_of(folder + name));
    stages.push_back(read_compiled_model(bundle, folder + name, budget));
    for (const std::shared_ptr<Constant>& blob : stages.back().blobs) {
      std::get<Dense>(blob->form).blob.value().path.insert(kModelPath.size(), name);
    }
  }
  return stages;
}

}  // namespace

bool is_compiled_model(const Bundle& bundle, const std::string& folder) {
  return bundle.has(folder + kProgramFile) || bundle.has(folder + kArchiveFile) ||
         bundle.has(folder + kNeuralNetworkFile);
}

ir::Program read_compiled_model(const Bundle& bundle, const std::string& folder, StageBudget& budget) {
  if (bundle.has(folder + kProgramFile)) return read_program(bundle, folder);
  const std::string name = bundle.name_of(folder);
  if (bundle.has(folder + kNeuralNetworkFile)) at_place(name, [] { refuse_kind(kNeuralNetwork); });

  const SharedBytes file = bundle.open(folder + kArchiveFile, "the model's description");
  Archive archive;
  at_place(bundle.name_of(folder + kArchiveFile), [&] { archive = read_archive(file.text()); });
  std::vector<ir::Program> stages = read_stages(bundle, folder, archive.stages, budget);
  ir::Program program;
  at_place(name, [&] {
    if (archive.kind == kMlProgram) fail("{} is missing", kProgramFile);
    if (archive.kind == kSuppression && archive.whole_model) {
      program = read_model_proto(*archive.whole_model, budget);
      return;
    }
    if (!is_pipeline(archive.kind) || archive.whole_model) refuse_kind(archive.kind);
    program = join_stages(std::move(stages), archive.description.functions.front());
    apply_description(archive.description, program);
  });
  program.source = name;
  return program;
}

}  // namespace milrun::formats
