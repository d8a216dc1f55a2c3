#pragma once

#include <cstdint>
#include <string>

#include "formats/write/spell_out.h"
#include "ir/program.h"

namespace milrun::formats {

/// The text of model.mil, in the dialect that the compiler uses for that specification.
std::string print_mil(const ir::Program& program, int64_t specification_version, ClassifierForm classifier);

}  // namespace milrun::formats
