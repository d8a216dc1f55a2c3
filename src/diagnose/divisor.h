// Tells whether the epsilon that protects a division, a logarithm or a root has survived the conversion to fp16.
//
// coremltools stores an epsilon that is too small for fp16 as zero or as 6e-08, the smallest fp16 value. Such an
// epsilon is called lost here, since the file no longer holds the source model's value.
#pragma once

#include <optional>
#include <span>

#include "diagnose/difference.h"
#include "diagnose/site.h"
#include "passes/numeric_patterns.h"

namespace milrun::diagnose {

struct Divisor : passes::DivisorPath {
  double epsilon_value = 0;
  bool epsilon_is_lost = false;

  /// Whether the epsilon is lost, and the values that it protects are small enough for that to change the result.
  /// `seen` is the measurement of `source()`.
  bool rests_on_lost_epsilon(const Difference& seen) const;
};

/// Gives nothing if the op has no operand that must not be zero. `seen` has the range of each constant, by value.
std::optional<Divisor> divisor_of(const ir::Op& op, const Dataflow& flow, std::span<const Difference> seen);

/// The epsilon of an op that is a whole norm, such as a layer norm, if that epsilon is lost; or else kNoValue.
ValueId lost_epsilon_of_norm(const ir::Op& op, const Dataflow& flow);

}  // namespace milrun::diagnose
