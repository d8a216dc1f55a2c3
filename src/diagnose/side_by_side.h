// The calls of a check: each step in fp16, and then at once the same step in fp32.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diagnose/check.h"
#include "diagnose/tracer.h"

namespace milrun::diagnose {

/// The function as the reference runs it: its inputs, states and outputs are fp32, so that nothing is ever rounded.
/// In the constants of `restored`, each infinity is the largest fp32 value, as it most likely was in the source.
ir::Function reference_of(ir::Function function, std::span<const ValueId> restored = {});

struct Observations {
  Tracer tracer;
  std::vector<Difference> outputs;     ///< In the function's order.
  std::vector<WorstCall> worst_calls;  ///< The same.
  /// Set if a call failed in fp16 alone. It is the last call that was made.
  std::optional<Finding> failure;
  /// By name: the outputs that differ in a way that neither the tracer nor a ratio in dB can judge.
  std::map<std::string, Finding> strays;
};

/// The value of an input or an output.
ValueId value_named(const ir::Function& function, std::span<const ValueId> among, const std::string& name);

/// `tracer` is new, and for the function of `tested`.
Observations run_side_by_side(const Lane& tested, const Lane& reference, const Dataflow& flow, Tracer tracer,
                              std::span<const InputSet> input_sets, const CheckOptions& options);

}  // namespace milrun::diagnose
