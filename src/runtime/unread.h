// The regions of its outputs and states that a caller says it will not read.
#pragma once

#include <span>

#include "milrun/model.h"
#include "ops/box.h"

namespace milrun::runtime {

/// A region, and what its name stands for in a plan.
struct Unread {
  const Region* region;
  bool is_state;
  size_t index;  ///< A state's value, or a position among the results.
};

/// Throws unless each region names an output or a state of the function, and one of its axes.
void check_regions(const FunctionInfo& function, std::span<const Region> regions);

/// The box that is left of one output or state once its unread regions are trimmed from its ends.
ops::Box box_that_is_read(const Shape& shape, std::span<const Unread> unread, bool is_state, size_t index);

}  // namespace milrun::runtime
