#pragma once

#include "runtime/plan.h"

namespace milrun::runtime {

/// Decides which steps of a plan that has a GPU go there. All do, except those that have no kernel, and the arithmetic
/// on shapes, indices and conditions that the CPU needs in order to go on.
void place_steps(Plan& plan);

}  // namespace milrun::runtime
