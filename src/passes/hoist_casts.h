#pragma once

#include "ir/program.h"

namespace milrun::passes {

/// Moves the casts of values from outside a loop out of it. coremltools casts a recurrent layer's whole input on every
/// turn, which in fp16 mode would take time quadratic in its length.
void hoist_casts(ir::Function& function);

}  // namespace milrun::passes
