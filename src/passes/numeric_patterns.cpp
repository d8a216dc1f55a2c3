#include "passes/numeric_patterns.h"

#include "ops/registry.h"

namespace milrun::passes {
namespace {

using ir::kNoValue;
using ir::ValueId;

/// The divisor's path as far as the op's own operand.
std::optional<DivisorPath> divisor_operand(const ir::Op& op, const Dataflow& flow) {
  using Use = DivisorPath::Use;
  constexpr std::pair<unsigned, Use> kUses[] = {
      {ops::kDivisor, Use::kDivision}, {ops::kLogArgument, Use::kLogarithm}, {ops::kRadicand, Use::kRoot}};
  for (const auto& [role, use] : kUses) {
    if (const ValueId id = flow.operand_with_role(op, role); id != kNoValue)
      return DivisorPath{.use = use, .path = {id}};
  }
  if (op.kind != "pow") return std::nullopt;
  const double exponent = flow.scalar(flow.operand(op, "y")).value_or(1);
  if (exponent >= 1 || exponent == 0) return std::nullopt;
  return DivisorPath{.use = exponent < 0 ? Use::kDivision : Use::kRoot, .path = {flow.operand(op, "x")}};
}

/// If `op` keeps a tensor away from zero, adds that tensor and the epsilon to `divisor`.
bool take_guard(const ir::Op& op, const Dataflow& flow, FunctionRef<bool(ValueId)> is_epsilon, DivisorPath& divisor) {
  const auto take = [&](std::string_view guarded, std::string_view bound) {
    const ValueId epsilon = flow.operand(op, bound);
    if (flow.function().constant(epsilon) == nullptr || !is_epsilon(epsilon)) return false;
    divisor.path.push_back(flow.operand(op, guarded));
    divisor.epsilon = epsilon;
    divisor.epsilon_is_added = op.kind == "add";
    return true;
  };
  if (is_one_of(op, {"add", "maximum"})) return take("x", "y") || take("y", "x");
  return is_one_of(op, {"clip", "threshold"}) && take("x", "alpha");
}

/// Whether the op's result is zero exactly where its operand 'x' is.
bool keeps_zeros(const ir::Op& op, const Dataflow& flow) {
  if (op.kind == "pow") return flow.scalar(flow.operand(op, "y")) == 0.5;
  return is_one_of(op, {"cast", "expand_dims", "reshape", "sqrt", "squeeze", "tile", "transpose"});
}

}  // namespace

std::optional<DivisorPath> find_divisor(const ir::Op& op, const Dataflow& flow, FunctionRef<bool(ValueId)> is_epsilon) {
  constexpr size_t kLongestPath = 8;
  constexpr double kSmallestFp16 = 0x1p-24;
  std::optional<DivisorPath> divisor = divisor_operand(op, flow);
  if (!divisor || !is_float(flow.function().type(divisor->source()).dtype)) return std::nullopt;
  divisor->is_quotient = op.kind == "real_div" && !flow.value(flow.operand(op, "x")).constant;
  // `rsqrt`, `log` and `inverse` add an epsilon of their own. One that is zero in fp16 protects nothing.
  const ValueId own = flow.operand_with_role(op, ops::kEpsilon);
  if (flow.scalar(own).value_or(0) >= kSmallestFp16 && is_epsilon(own)) divisor->epsilon = own;
  while (divisor->path.size() < kLongestPath) {
    const ir::Op* producer = flow.producer(divisor->source());
    if (producer == nullptr || take_guard(*producer, flow, is_epsilon, *divisor) || !keeps_zeros(*producer, flow))
      break;
    divisor->path.push_back(flow.operand(*producer, "x"));
  }
  return divisor;
}

bool is_log_of_softmax(const ir::Op& last, const ir::Op& first) {
  return last.kind == "log" && first.kind == "softmax";
}

bool is_multiplication(const ir::Op& op) { return op.kind == "mul"; }

bool is_factor_of(const ir::Op& op, ValueId id) {
  const bool scales = ops::has_trait(op, ops::kMatmul) || is_one_of(op, {"mul", "real_div"});
  return scales && ops::operand_with_role(op, ops::kBias) != id;
}

bool expects_infinity(const ir::Op& op, ValueId id, const Dataflow& flow) {
  if (is_multiplication(op)) return false;
  return flow.is_exponent(id) || moves_or_casts(op) ||
         is_one_of(op, {"add", "clip", "equal", "fill", "fill_like", "greater", "less", "maximum", "minimum",
                        "not_equal", "select"});
}

}  // namespace milrun::passes
