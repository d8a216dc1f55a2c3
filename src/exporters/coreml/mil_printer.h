// Writes MIL as text, for a compiled model.
#pragma once

#include <cstdint>
#include <string>

#include "exporters/coreml/prepare.h"
#include "ir/program.h"

namespace milrun::exporters::coreml {

/// The text of model.mil, in the dialect that the compiler uses for that specification.
std::string print_mil(const ir::Program& program, int64_t specification_version, ClassifierForm classifier);

}  // namespace milrun::exporters::coreml
