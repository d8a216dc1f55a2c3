// An op has a name of its own, which the readers drop, and which may differ from that of its result: coremltools makes
// "op_0_weight" and "var_0_weight" of the source's "0.weight". Its configurations go by the op's name.
#pragma once

#include <map>
#include <string>

#include "formats/model_location.h"

namespace milrun::formats {

/// Those of the `const` ops of an ML Program's function, by the names of their results. None for any other model.
std::map<std::string, std::string> const_op_names(const ModelLocation& location, const std::string& function);

}  // namespace milrun::formats
