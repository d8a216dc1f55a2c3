// From the command line to a model and its inputs.
#pragma once

#include "cli/commands.h"

namespace milrun::cli {

/// Says so if the weights are random.
Model open_model(const CallArguments& arguments);

/// Reads each -i in order, so that a later one replaces an earlier one, and then adds the random inputs.
TensorMap gather_inputs(const Model& model, const CallArguments& arguments);

}  // namespace milrun::cli
