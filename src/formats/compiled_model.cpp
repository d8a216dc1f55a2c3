#include "formats/compiled_model.h"

#include <optional>

#include "formats/byte_reader.h"
#include "formats/json_files.h"
#include "formats/mil_parser.h"
#include "formats/model_proto.h"
#include "formats/place.h"
#include "formats/weight_file.h"

namespace milrun::formats {
namespace {

constexpr const char* kProgramFile = "model.mil";
constexpr const char* kArchiveFile = "coremldata.bin";
constexpr const char* kMetadataFile = "metadata.json";
constexpr const char* kNeuralNetworkFile = "model.espresso.net";

/// coremldata.bin
struct Archive {
  int64_t kind = 0;
  /// Set for a kind that the compiler stores unchanged.
  std::optional<ProtoMessage> whole_model;
  ModelDescription description;
  std::uint64_t stages = 0;
};

std::string_view read_string(ByteReader& reader) { return reader.take(reader.read<std::uint64_t>()); }

void read_labels(ByteReader& trailer, Classes& classes) {
  constexpr std::uint64_t kStringLabels = 100;
  constexpr std::uint64_t kIntegerLabels = 101;
  const auto type = trailer.read<std::uint64_t>();
  if (type != kStringLabels && type != kIntegerLabels) fail("the classifier's labels have the unknown type {}", type);
  classes.labels_are_integers = type == kIntegerLabels;
  for (auto left = trailer.read<std::uint64_t>(); left > 0; --left) {
    classes.labels.push_back(classes.labels_are_integers ? std::to_string(trailer.read<int64_t>())
                                                         : std::string(read_string(trailer)));
  }
}

Archive read_archive(std::string_view bytes) {
  constexpr int kBytesBeforeTag = 24;
  constexpr int kBytesAfterTag = 32;
  ByteReader reader(bytes);
  Archive archive{.kind = reader.read<std::uint32_t>()};
  reader.take(kBytesBeforeTag);
  const std::string_view tag = read_string(reader);
  reader.take(kBytesAfterTag);
  if (tag == "spec") {
    archive.whole_model = ProtoMessage(reader.take(reader.remaining()));
    return archive;
  }
  if (!tag.starts_with("generic")) fail("it does not start as a compiled model's description does");
  archive.description = read_description(ProtoMessage(read_string(reader)));
  const auto trailer = reader.remaining() >= sizeof(std::uint64_t) ? reader.read<std::uint64_t>() : 0;
  if (is_pipeline(archive.kind)) archive.stages = trailer;
  if (archive.kind == kMlProgram && trailer == kNeuralNetworkClassifier) {
    read_labels(reader, archive.description.functions.front().classes);
  }
  return archive;
}

/// A clone without Git LFS has a pointer in the place of coremldata.bin too, and can still be inspected.
bool is_readable(const Bundle& bundle, const std::string& path) {
  return bundle.has(path) && !is_lfs_pointer(bundle.contents(path));
}

ir::Program read_program(const Bundle& bundle, const std::string& folder) {
  const std::string path = folder + kProgramFile;
  ir::Program program = parse_mil(bundle.open(path, "the program").text(), bundle.name_of(path));
  const bool has_archive = is_readable(bundle, folder + kArchiveFile);
  const std::string described_in = folder + (has_archive ? kArchiveFile : kMetadataFile);
  if (!has_archive && !is_readable(bundle, described_in)) return program;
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
    const std::string name = fmt::format("model{}/", i);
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
