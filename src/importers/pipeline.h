// A pipeline becomes one function: its stages in order, joined by the names of their features.
#pragma once

#include <vector>

#include "formats/description.h"
#include "ir/program.h"

namespace milrun::importers {

/// Joins the stages' default functions. The pipeline's description is still to be applied to the result.
ir::Program join_stages(std::vector<ir::Program> stages, const formats::FunctionDescription& described);

}  // namespace milrun::importers
