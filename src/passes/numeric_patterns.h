// Recognises the patterns of ops whose numerics are fragile in fp16. `check` asks these questions to explain a fault.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/function_ref.h"
#include "passes/dataflow.h"

namespace milrun::passes {

/// An operand that must not be zero, traced back to the tensor that it comes from. In `x / sqrt(variance + epsilon)`,
/// the path is the root, the sum and `variance`.
struct DivisorPath {
  enum class Use : std::uint8_t { kDivision, kLogarithm, kRoot };

  Use use;
  /// The operand comes first. The last is the tensor that the epsilon protects, if there is an epsilon.
  std::vector<ir::ValueId> path;
  ir::ValueId epsilon = ir::kNoValue;  ///< A constant.
  bool epsilon_is_added = true;        ///< Or else it is a lower bound.
  /// The op is a plain division whose dividend is computed too, and so not a reciprocal.
  bool is_quotient = false;

  ir::ValueId source() const { return path.back(); }
};

/// Gives nothing unless the op divides by a float, or takes its logarithm or a root. `is_epsilon` says whether a
/// constant is small enough to be an epsilon.
std::optional<DivisorPath> find_divisor(const ir::Op& op, const Dataflow& flow,
                                        FunctionRef<bool(ir::ValueId)> is_epsilon);

/// Whether the two ops are the ends of log(softmax(x)), which underflows where x - logsumexp(x) does not.
bool is_log_of_softmax(const ir::Op& last, const ir::Op& first);

/// Whether the op is an element-wise multiplication, which gives NaN for zero times an infinity.
bool is_multiplication(const ir::Op& op);

/// Whether the value multiplies or divides the op's other operand, so that its relative error carries over in full.
bool is_factor_of(const ir::Op& op, ir::ValueId id);

/// Whether it is usual for the op to read an infinite constant `id`: as a mask, a fill value or a bound.
bool expects_infinity(const ir::Op& op, ir::ValueId id, const Dataflow& flow);

}  // namespace milrun::passes
