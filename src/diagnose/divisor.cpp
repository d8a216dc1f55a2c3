#include "diagnose/divisor.h"

namespace milrun::diagnose {
namespace {

using Use = Divisor::Use;

/// A larger constant is part of the formula, and protects nothing by design.
constexpr double kLargestEpsilon = 1e-2;
constexpr size_t kLongestPath = 8;

std::optional<Divisor> start(const ir::Op& op, const Dataflow& flow) {
  const auto of = [&](Use use, std::string_view param) { return Divisor{use, {flow.operand(op, param)}}; };
  if (is_one_of(op, {"real_div", "floor_div", "mod"})) return of(Use::kDivision, "y");
  if (is_one_of(op, {"inverse", "rsqrt"})) return of(Use::kDivision, "x");
  if (is_one_of(op, {"log", "reduce_log_sum"})) return of(Use::kLogarithm, "x");
  if (op.kind == "sqrt") return of(Use::kRoot, "x");
  if (op.kind != "pow") return std::nullopt;
  const double exponent = flow.scalar(flow.operand(op, "y")).value_or(1);
  if (exponent >= 1 || exponent == 0) return std::nullopt;
  return of(exponent < 0 ? Use::kDivision : Use::kRoot, "x");
}

bool take_epsilon(ValueId id, const Dataflow& flow, std::span<const Difference> seen, Divisor& divisor) {
  if (id == kNoValue || !flow.value(id).constant) return false;
  const Difference& range = seen[id];
  if (!range.has_range() || range.low < 0 || range.high > kLargestEpsilon) return false;
  divisor.epsilon = id;
  divisor.epsilon_value = range.high;
  divisor.epsilon_is_lost = flow.is_half(id) && range.high <= kLeastHalf;
  return true;
}

/// If `op` keeps a tensor away from zero, adds that tensor and the epsilon to `divisor`.
bool take_guard(const ir::Op& op, const Dataflow& flow, std::span<const Difference> seen, Divisor& divisor) {
  const auto take = [&](std::string_view guarded, std::string_view epsilon) {
    if (!take_epsilon(flow.operand(op, epsilon), flow, seen, divisor)) return false;
    divisor.path.push_back(flow.operand(op, guarded));
    divisor.epsilon_is_added = op.kind == "add";
    return true;
  };
  if (is_one_of(op, {"add", "maximum"})) return take("x", "y") || take("y", "x");
  return is_one_of(op, {"clip", "threshold"}) && take("x", "alpha");
}

}  // namespace

bool Divisor::rests_on_lost_epsilon(const Difference& seen) const {
  if (!epsilon_is_lost || use == Use::kRoot) return false;
  // Added to four times itself, it still changes a root by a tenth.
  return seen.least < epsilon_value * (epsilon_is_added ? 4 : 1);
}

std::optional<Divisor> divisor_of(const ir::Op& op, const Dataflow& flow, std::span<const Difference> seen) {
  std::optional<Divisor> divisor = start(op, flow);
  if (!divisor || !is_float(flow.function().type(divisor->source()).dtype)) return std::nullopt;
  // The op's own epsilon counts unless it is as good as none.
  if (const ValueId own = flow.operand(op, "epsilon"); flow.scalar(own).value_or(0) >= kLeastHalf)
    take_epsilon(own, flow, seen, *divisor);
  while (divisor->path.size() < kLongestPath) {
    const ir::Op* producer = flow.producer(divisor->source());
    if (producer == nullptr || take_guard(*producer, flow, seen, *divisor)) break;
    const bool is_root =
        producer->kind == "sqrt" || (producer->kind == "pow" && flow.scalar(flow.operand(*producer, "y")) == 0.5);
    const bool passes_on = is_one_of(*producer, {"cast", "expand_dims", "reshape", "squeeze", "tile", "transpose"});
    if (!is_root && !passes_on) break;
    divisor->path.push_back(flow.operand(*producer, "x"));
  }
  return divisor;
}

ValueId lost_epsilon_of_norm(const ir::Op& op, const Dataflow& flow) {
  if (!is_one_of(op, {"layer_norm", "instance_norm", "l2_norm"})) return kNoValue;
  const ValueId epsilon = flow.operand(op, "epsilon");
  return flow.scalar(epsilon).value_or(1) <= kLeastHalf && flow.is_half(epsilon) ? epsilon : kNoValue;
}

}  // namespace milrun::diagnose
