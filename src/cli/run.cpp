// milrun run: one call, whose outputs go to a folder as .npy files, JSON and images, or to stdout as a summary.
#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/call_setup.h"
#include "cli/outputs/job.h"
#include "cli/outputs/marks.h"
#include "cli/outputs/print.h"
#include "cli/state_file.h"
#include "cli/summary.h"
#include "cli/time_limit.h"
#include "core/buffer.h"
#include "core/error.h"
#include "core/shape.h"
#include "formats/interface.h"
#include "formats/npy.h"
#include "importers/model_file.h"
#include "importers/model_parts.h"
#include "milrun/buffers.h"
#include "milrun/info.h"
#include "milrun/tensor.h"
#include "tasks/common/feature_json.h"
#include "tasks/common/features.h"
#include "tasks/image/encoder.h"
#include "tasks/image/image.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;
using formats::ByteSink;

/// Rounds, and clamps to 0 and 255.
std::string png_of(const Tensor& tensor, ColorLayout color) {
  const std::vector<int64_t>& shape = tensor.shape();
  if (shape.size() != 4 || shape[0] != 1 || shape[1] != formats::channels_of(color)) {
    fail("an image output has the shape {}", to_string(shape));
  }
  const int64_t width = shape[3];
  const int64_t height = shape[2];
  tasks::check_image_size(width, height, tasks::Image::kMaxPixels);
  const size_t size = width * height * formats::channels_of(ColorLayout::kRgb);
  check_allocation(size);
  std::vector<std::uint8_t> rgb(size);
  copy_to_pixels(tensor, color, {PixelFormat::kRgb, width, height}, rgb.data(), size);
  return tasks::encode_png(rgb.data(), width, height);
}

/// The function's tensors by name, each with whether an op computes it.
std::map<std::string, bool> tensors_of(const CallArguments& arguments, const std::string& function_name) {
  std::map<std::string, bool> is_computed;
  const fs::path path = model_path(arguments);
  if (!importers::is_mil(importers::read_parts(formats::locate_model(path), path))) return {};  // It has no taps.
  const importers::ModelFile file = importers::read_model(path);
  for (const ir::Function& function : file.program.functions) {
    if (function.info.name != function_name) continue;
    for (const ir::Value& value : function.values) is_computed[value.name] = false;
    for (const ir::Op& op : function.body.ops) {
      for (const ir::ValueId id : op.outputs) is_computed[function.values[id].name] = true;
    }
  }
  return is_computed;
}

/// The .npy files that an earlier run left in the folder for tensors which this run does not tap. `compare` would take
/// them for this run's, so they must be removed. It throws if `job` may not replace one.
std::vector<fs::path> find_stale_taps(const FunctionInfo& function, const TensorMap& outputs,
                                      const CallArguments& arguments, const fs::path& folder, const JobOutputs& job) {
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
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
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

struct RunArguments : CallArguments {
  std::string output_folder;
  bool overwrite = false;
};

void stage_outputs(const FunctionInfo& function, const TensorMap& outputs, const std::filesystem::path& folder,
                   const JobOutputs& job, StagedFiles& files) {
  const auto path_of = [&](const std::string& name, const char* extension) {
    if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail("the output '{}' has a name that no file in {} can have", name, folder.string());
    }
    return folder / (name + extension);
  };
  const auto stage = [&](const std::string& name, const Tensor& tensor) {
    const bool is_text = tensor.dtype() == DType::kString;
    if (tensor.keys() != nullptr || (is_text && !tensor.shape().empty())) {
      job.stage(files, path_of(name, ".json"), [&](ByteSink write) { write(tasks::feature_json(tensor) + '\n'); });
      return;
    }
    job.stage(files, path_of(name, ".npy"), [&](ByteSink write) {
      is_text ? formats::write_npy(tensor.strings()[0], write) : formats::write_npy(tensor, write);
    });
  };
  for (const auto& [name, tensor] : outputs) stage(name, tensor);
  for (const Feature& output : function.outputs) {
    const Tensor& tensor = outputs.at(output.name);
    if (output.color == ColorLayout::kNone || output.color == ColorLayout::kGrayFloat || tensor.size() == 0) continue;
    job.stage(files, path_of(output.name, ".png"), [&](ByteSink write) { write(png_of(tensor, output.color)); });
  }
  if (!function.classes || function.classes->label_output.empty()) return;
  const Classes& classes = *function.classes;
  stage(classes.label_output, tasks::best_label(classes, outputs.at(classes.scores_output)));
}

void run(const RunArguments& arguments, const Job& job) {
  if (!arguments.shapes.empty() && !arguments.random_inputs && arguments.scaling.empty())
    throw UsageError("--shape needs --random-inputs or --resize");
  const Model model = open_model(arguments);
  const TensorMap inputs = gather_inputs(model, arguments);
  const StateFile state_file(model, arguments, StateFile::Use::kUpdate);
  State state = model.make_state();
  if (state_file.exists()) state_file.restore(state);
  const TensorMap outputs = model.predict(inputs, {.state = &state});
  lift_time_limit();

  StagedFiles files;
  std::vector<std::filesystem::path> stale_taps;
  if (!arguments.output_folder.empty()) {
    const JobOutputs job_outputs(job, arguments.overwrite);
    stage_outputs(model.function(), outputs, arguments.output_folder, job_outputs, files);
    stale_taps = find_stale_taps(model.function(), outputs, arguments, arguments.output_folder, job_outputs);
  }
  state_file.stage(state, files);
  if (arguments.output_folder.empty()) print_summary(model.function(), outputs);
  // The state file is replaced only once the results have been printed, so that a failed run can be repeated.
  finish_printing();
  for (const std::filesystem::path& tap : stale_taps) remove_output(tap);
  files.commit();
}

}  // namespace

Command run_command() {
  const auto arguments = std::make_shared<RunArguments>();
  const OptionList options = {
      Option("output", &arguments->output_folder, "DIR", "Write NAME.npy or NAME.json for each output, not a summary",
             {.syntax = Syntax::kPath, .letter = 'o', .changes_results = false}),
      Option("overwrite", &arguments->overwrite, "", "Replace files there that this same job did not write",
             {.changes_results = false}),
      state_option(*arguments, "Keep the state here; it starts as zeros if absent"),
      Option("tap", &arguments->options.taps, "NAME", "Also give this inner tensor, or all that match: 'a*'",
             {.syntax = Syntax::kNotEmpty, .changes_results = false})};
  return {"run", "Run a model once", call_options(*arguments) + options,
          [arguments](const Job& job) { run(*arguments, with_source(job, *arguments)); }};
}

}  // namespace milrun::cli
