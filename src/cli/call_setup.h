// From the command line to a model and its inputs.
#pragma once

#include "cli/commands.h"

namespace milrun::cli {

/// Downloads a model that is on the Hub, without its weights if they are to be random.
std::filesystem::path model_path(const CallArguments& arguments);

/// Says so if the weights are random.
Model open_model(const CallArguments& arguments);

/// What one -i gives.
TensorMap read_input(const Model& model, const CallArguments& arguments, const std::string& argument);

/// `inputs` with the random ones, if those were asked for.
TensorMap complete_inputs(const Model& model, const CallArguments& arguments, TensorMap inputs);

/// Reads each -i in order, so that a later one replaces an earlier one, and then adds the random inputs.
TensorMap gather_inputs(const Model& model, const CallArguments& arguments);

}  // namespace milrun::cli
