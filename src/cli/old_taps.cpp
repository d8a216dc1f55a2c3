#include "cli/old_taps.h"

#include <algorithm>
#include <map>
#include <set>

#include "cli/call_setup.h"
#include "cli/job.h"
#include "core/error.h"
#include "importers/model_file.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

/// The function's tensors by name, each with whether an op computes it.
std::map<std::string, bool> tensors_of(const RunArguments& arguments, const std::string& function_name) {
  std::map<std::string, bool> is_computed;
  const importers::ModelFile file = importers::read_model(model_path(arguments));
  for (const ir::Function& function : file.program.functions) {
    if (function.info.name != function_name) continue;
    for (const ir::Value& value : function.values) is_computed[value.name] = false;
    for (const ir::Op& op : function.body.ops) {
      for (const ir::ValueId id : op.outputs) is_computed[function.values[id].name] = true;
    }
  }
  return is_computed;
}

}  // namespace

std::vector<fs::path> find_old_taps(const FunctionInfo& function, const TensorMap& outputs,
                                    const RunArguments& arguments, const JobOutputs& job) {
  std::set<std::string> written;
  for (const TensorMap::Entry& output : outputs) written.insert(output.first);
  if (function.classes) written.insert(function.classes->label_output);
  std::error_code error;
  const auto is_input = [&](const fs::path& file) {
    const bool has_its_name = std::ranges::count(function.inputs, file.stem().string(), &Feature::name) > 0;
    return std::ranges::any_of(arguments.inputs, [&](const std::string& input) {
      const fs::path path = path_of_input(input);
      return fs::equivalent(path, file, error) || (has_its_name && fs::equivalent(path, file.parent_path(), error));
    });
  };
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(arguments.output_folder, error)) {
    const fs::path& file = entry.path();
    if (file.extension() == ".npy" && !written.contains(file.stem()) && entry.is_regular_file(error) && !is_input(file))
      files.push_back(file);
  }
  if (files.empty()) return {};

  const std::map<std::string, bool> tensors = tensors_of(arguments, function.name);
  std::erase_if(files, [&](const fs::path& file) {
    const auto tensor = tensors.find(file.stem());
    if (tensor == tensors.end()) return true;
    // An array with the name of an input is most likely the user's, unless a run tapped it.
    const std::optional<Mark> mark = read_mark(file);
    return !tensor->second && !(mark && mark->job.model.name == job.job().model.name);
  });
  std::ranges::sort(files);
  for (const fs::path& file : files) {
    if (job.examine(file).objection.empty()) continue;
    fail_input("{} would pass for a tensor of this run, and is none; write elsewhere, or add --overwrite to remove it",
               file.string());
  }
  return files;
}

}  // namespace milrun::cli
