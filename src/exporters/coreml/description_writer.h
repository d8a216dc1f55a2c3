// Writes the description of a model's interface, in Model.proto and FeatureTypes.proto.
#pragma once

#include <string>

#include "ir/program.h"

namespace milrun::exporters::coreml {

/// Whether a description must list the program's functions by name, which needs the specification of iOS 18.
bool needs_function_list(const ir::Program& program);

/// A `ModelDescription` for a program that came without one. It throws if Core ML has no type for a feature.
std::string write_description(const ir::Program& program);

}  // namespace milrun::exporters::coreml
