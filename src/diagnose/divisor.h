// The operands that must not be zero: of divisions, logarithms and roots.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "diagnose/dataflow.h"
#include "diagnose/difference.h"

namespace milrun::diagnose {

/// The way to such an operand from the tensor that it stands for, as in `x / sqrt(variance + epsilon)`.
struct Divisor {
  enum class Use : std::uint8_t { kDivision, kLogarithm, kRoot };

  Use use;
  /// From the operand back to the tensor that the epsilon, if there is one, protects.
  std::vector<ValueId> path;
  ValueId epsilon = kNoValue;  ///< A constant.
  double epsilon_value = 0;
  bool epsilon_is_added = true;  ///< Or else it is a lower bound.
  /// The epsilon is fp16, and either zero or the least value above it, which coremltools gives to any smaller one.
  bool epsilon_is_lost = false;

  ValueId source() const { return path.back(); }
  /// Whether the result depends on an epsilon that is not the source's, given what was seen of `source()`.
  bool rests_on_lost_epsilon(const Difference& seen) const;
};

/// Nothing if the op has no such operand. `seen` has the range of each constant.
std::optional<Divisor> divisor_of(const ir::Op& op, const Dataflow& flow, std::span<const Difference> seen);

/// The epsilon of a norm that is one op, if it is lost as above; or else kNoValue.
ValueId lost_epsilon_of_norm(const ir::Op& op, const Dataflow& flow);

}  // namespace milrun::diagnose
