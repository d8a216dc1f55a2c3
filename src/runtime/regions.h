#pragma once

#include <span>

#include "milrun/model.h"

namespace milrun::runtime {

/// Throws unless each region names an output or a state of the function, and one of its axes.
void check_regions(const FunctionInfo& function, std::span<const Region> regions);

}  // namespace milrun::runtime
