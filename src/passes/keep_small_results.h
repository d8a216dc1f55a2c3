#pragma once

#include "ir/program.h"

namespace milrun::passes {

/// Declares fp32 the matmuls on an input whose smallest results matter as much as their largest.
void keep_small_results(ir::Function& function);

}  // namespace milrun::passes
