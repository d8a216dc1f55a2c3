// Runs the calls of a check in lockstep: one step in fp16, and then the same step in fp32. The two results are compared
// at once, so neither run has to keep its tensors.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diagnose/check.h"
#include "diagnose/fault_tracker.h"

namespace milrun::diagnose {

/// The function as the reference runs it: its inputs, states and outputs are fp32, so that nothing is ever rounded.
/// In the constants of `restored`, each infinity is the largest fp32 value, as it most likely was in the source.
ir::Function reference_of(ir::Function function, std::span<const ValueId> restored = {});

struct Observations {
  FaultTracker tracker;
  std::vector<Difference> outputs;     ///< In the function's order.
  std::vector<WorstCall> worst_calls;  ///< The same.
  /// Set if a call failed in fp16 alone. It is the last call that was made.
  std::optional<Finding> failure;
  /// By name, the findings on outputs that a ratio in dB cannot judge, such as integers or shapes that differ.
  std::map<std::string, Finding> unscored;
};

/// The id of the input or output of that name.
ValueId value_named(const ir::Function& function, std::span<const ValueId> among, const std::string& name);

/// `tracker` is new, and for the function of `tested`.
Observations run_side_by_side(const Runner& tested, const Runner& reference, const Dataflow& flow, FaultTracker tracker,
                              const Samples& samples, const CheckOptions& options);

}  // namespace milrun::diagnose
