// milrun run
#include "cli/call_setup.h"
#include "cli/image.h"
#include "cli/job_outputs.h"
#include "cli/old_taps.h"
#include "cli/print.h"
#include "cli/state_file.h"
#include "cli/summary.h"
#include "cli/time_limit.h"
#include "core/error.h"
#include "formats/npy.h"

namespace milrun::cli {
namespace {

using formats::ByteSink;

void write_label(const Classes& classes, const std::string& label, ByteSink write) {
  if (!classes.labels_are_integers) return formats::write_npy(label, write);
  const std::int64_t value = std::stoll(label);
  formats::write_npy(Tensor::borrow(DType::kInt64, {}, &value), write);
}

void stage_outputs(const FunctionInfo& function, const TensorMap& outputs, const std::filesystem::path& folder,
                   const JobOutputs& job, StagedFiles& files) {
  const auto path_of = [&](const std::string& name, const char* extension) {
    if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail("the output '{}' has a name that no file in {} can have", name, folder.string());
    }
    return folder / (name + extension);
  };
  for (const TensorMap::Entry& output : outputs)
    job.stage(files, path_of(output.first, ".npy"), [&](ByteSink write) { formats::write_npy(output.second, write); });
  for (const Feature& output : function.outputs) {
    const Tensor& tensor = outputs.at(output.name);
    if (output.color == ColorLayout::kNone || output.color == ColorLayout::kGrayFloat || tensor.size() == 0) continue;
    job.stage(files, path_of(output.name, ".png"),
              [&](ByteSink write) { write(encode_png(to_image(tensor, output.color))); });
  }
  if (!function.classes || function.classes->label_output.empty()) return;
  const Classes& classes = *function.classes;
  job.stage(files, path_of(classes.label_output, ".npy"),
            [&](ByteSink write) { write_label(classes, best_label(classes, outputs), write); });
}

}  // namespace

void run(const RunArguments& arguments, const Job& job) {
  const Model model = open_model(arguments);
  const TensorMap inputs = gather_inputs(model, arguments);
  const StateFile state_file(model, arguments, StateFile::Use::kUpdate);
  State state = model.make_state();
  if (state_file.exists()) state_file.restore(state);
  const TensorMap outputs = model.predict(inputs, {.state = &state});
  lift_time_limit();

  StagedFiles files;
  std::vector<std::filesystem::path> old_taps;
  if (!arguments.output_folder.empty()) {
    const JobOutputs job_outputs(job, arguments.overwrite);
    stage_outputs(model.function(), outputs, arguments.output_folder, job_outputs, files);
    old_taps = find_old_taps(model.function(), outputs, arguments, job_outputs);
  }
  state_file.stage(state, files);
  if (arguments.output_folder.empty()) print_summary(model.function(), outputs);
  // The state moves on only if the caller has the results.
  finish_printing();
  for (const std::filesystem::path& tap : old_taps) remove_output(tap);
  files.commit();
}

}  // namespace milrun::cli
