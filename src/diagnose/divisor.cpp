#include "diagnose/divisor.h"

#include "ops/registry.h"

namespace milrun::diagnose {

bool Divisor::rests_on_lost_epsilon(const Difference& seen) const {
  if (!epsilon_is_lost || use == Use::kRoot) return false;
  // An epsilon that is added to a value four times its size still changes the square root by a tenth.
  return seen.smallest < epsilon_value * (epsilon_is_added ? 4 : 1);
}

std::optional<Divisor> divisor_of(const ir::Op& op, const Dataflow& flow, std::span<const Difference> seen) {
  // A larger constant is a term of the model's arithmetic, and was not put there to avoid a zero.
  constexpr double kLargestEpsilon = 1e-2;
  const auto is_epsilon = [&](ValueId id) {
    return seen[id].has_range() && seen[id].low >= 0 && seen[id].high <= kLargestEpsilon;
  };
  std::optional<passes::DivisorPath> path = passes::find_divisor(op, flow, is_epsilon);
  if (!path) return std::nullopt;
  Divisor divisor{std::move(*path)};
  if (divisor.epsilon != kNoValue) {
    divisor.epsilon_value = seen[divisor.epsilon].high;
    divisor.epsilon_is_lost = flow.is_fp16(divisor.epsilon) && divisor.epsilon_value <= kSmallestFp16;
  }
  return divisor;
}

ValueId lost_epsilon_of_norm(const ir::Op& op, const Dataflow& flow) {
  if (!ops::has_trait(op, ops::kNormalizes)) return kNoValue;
  const ValueId epsilon = flow.operand_with_role(op, ops::kEpsilon);
  return flow.scalar(epsilon).value_or(1) <= kSmallestFp16 && flow.is_fp16(epsilon) ? epsilon : kNoValue;
}

}  // namespace milrun::diagnose
