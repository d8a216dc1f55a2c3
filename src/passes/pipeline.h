#pragma once

#include <string_view>

#include "ir/program.h"

namespace milrun::passes {

/// Runs the passes of passes/passes.inc on a verified function. Its parameters and results keep their positions.
void run_passes(ir::Function& function, std::string_view source, bool optimize);

}  // namespace milrun::passes
