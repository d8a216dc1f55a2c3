#pragma once

#include <span>

#include "milrun/model.h"

namespace milrun::runtime {

/// A region, and what its name stands for in a plan.
struct Unread {
  const Region* region;
  bool is_state;
  size_t index;  ///< A state's value, or a position among the results.
};

/// What a call may leave out.
struct Reading {
  std::span<const Unread> unread;
  /// Whether keys under a finite mask may be dropped, on a proof that can still fail while the call runs.
  bool may_bound_keys = true;
};

/// Throws unless each region names an output or a state of the function, and one of its axes.
void check_regions(const FunctionInfo& function, std::span<const Region> regions);

}  // namespace milrun::runtime
