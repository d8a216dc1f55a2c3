// What run, bench, check and compare share: their options, and the way from those to a model and its inputs.
#pragma once

#include <map>

#include "cli/commands.h"

namespace milrun::cli {

struct CallArguments {
  std::string model;
  Options options;
  Strings inputs;  ///< Each as given after -i.
  std::map<std::string, std::vector<std::int64_t>> shapes;
  bool random_inputs = false;
  std::string scaling;  ///< Empty if images keep their size.
  std::string state_file;
};

OptionList call_options(CallArguments& arguments);
Option state_option(CallArguments& arguments, std::string help);

/// The job, with the inputs and the state file as its source.
Job with_source(Job job, const CallArguments& arguments);

/// Downloads a model that is on the Hub, without its weights if they are to be random.
std::filesystem::path model_path(const CallArguments& arguments);

/// Prints a note if the weights are random.
Model open_model(const CallArguments& arguments);

/// What one -i gives.
TensorMap read_input(const Model& model, const CallArguments& arguments, const std::string& argument);

/// `inputs` with the random ones, if those were asked for.
TensorMap complete_inputs(const Model& model, const CallArguments& arguments, TensorMap inputs);

/// Reads each -i in order, so that a later one replaces an earlier one unless that is an image, and then adds the
/// random inputs.
TensorMap gather_inputs(const Model& model, const CallArguments& arguments);

}  // namespace milrun::cli
