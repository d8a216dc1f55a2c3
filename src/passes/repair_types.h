#pragma once

#include "ir/program.h"

namespace milrun::passes {

/// Corrects the shapes that converters are known to declare wrongly, so that the verifier accepts them and the passes
/// can rely on them. Any other fault is left for the verifier to report.
void repair_types(ir::Function& function);

}  // namespace milrun::passes
