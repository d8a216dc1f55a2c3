// round_decisions: x -> round_to_fp16(x), for the fp16-typed values that lead to a decision such as a comparison or
// `floor`.
//
// The constants of an fp16 program are already rounded: x / 10 is stored as x * 0.09998. If that result is held as
// fp32, its floor is neither the source model's answer nor that of the declared types. So the pass walks upstream from
// each decision, through the element-wise ops to the nearest input, matmul or reduction, and rounds as declared.
// Numbers that come from integers by exact arithmetic are the exception: they stay exact. docs/precision.md states the
// rule.
#include "passes/round_decisions.h"

#include <algorithm>
#include <optional>
#include <set>

#include "ops/registry.h"
#include "passes/exactness.h"
#include "passes/function_passes.h"

namespace milrun::passes {
namespace {

using ir::ValueId;

std::vector<const ir::Op*> decisions_of(const ir::Function& function) {
  std::vector<const ir::Op*> decisions;
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    if (is_decision(op, function)) decisions.push_back(&op);
  });
  return decisions;
}

/// Finds which values to round, in one of two ways. A value in `results` is rounded for all its readers, so that both
/// terms of x - floor(x) see the same x. One in `operands` is rounded for that reader only, which lets a number that
/// comes from integers stay exact for the others.
class Roundings {
 public:
  explicit Roundings(const ir::Function& function)
      : decisions(decisions_of(function)), function_(function), graph_(function) {
    std::vector<ValueId> roots;
    for (const ir::Op* decision : decisions)
      std::ranges::copy(float_operands(*decision, function), std::back_inserter(roots));
    levels_ = exactness_of(function, graph_, roots);
  }

  /// Only values that lead to a decision are analysed, and all others count as inexact.
  bool is_exact(ValueId id) const { return levels_[id] != Exactness::kInexact; }

  bool is_exact(const ir::Op& decision) const {
    const std::vector<ValueId> operands = float_operands(decision, function_);
    return std::ranges::all_of(operands, [&](ValueId id) {
      if (levels_[id] != Exactness::kConstant) return is_exact(id);
      const Constant* constant = function_.constant(id);
      // The constant in `id == 50257` is 50272, which only a rounded id can equal.
      if (ops::has_trait(decision, ops::kComparison)) return constant != nullptr && is_small_and_exact(*constant);
      return constant == nullptr || has_exact_large_values(*constant);
    });
  }

  void find() {
    std::set<ValueId> seen;
    for (const ir::Op* decision : decisions) {
      for (std::vector<ValueId> waiting = float_operands(*decision, function_); !waiting.empty();) {
        const ValueId id = waiting.back();
        waiting.pop_back();
        if (seen.insert(id).second && visit(id)) std::ranges::copy(graph_.sources(id), std::back_inserter(waiting));
      }
    }
    for (const ir::Op* decision : decisions) {
      const bool may_see_wide = has_wide_sums_ || float_operands(*decision, function_).size() > 1;
      if (may_see_wide && !is_exact(*decision)) round_operands(*decision);
    }
  }

  std::vector<const ir::Op*> decisions;
  std::set<ValueId> results;
  std::set<std::pair<const ir::Op*, ValueId>> operands;
  /// The values on the way to a decision that must be computed in fp32, and not by an integer matmul or the like.
  std::set<ValueId> computed;

 private:
  bool is_fp16(ValueId id) const { return function_.type(id).dtype == DType::kFp16; }

  /// Marks the op's operands that may hold more digits than fp16 and that `visit` does not round as results.
  void round_operands(const ir::Op& op) {
    for (const ValueId id : float_operands(op, function_)) {
      const Derivation derivation = graph_.derivation(id);
      const bool may_be_wide = derivation == Derivation::kGiven
                                   ? is_dequantized(function_.constant(id))
                                   : derivation == Derivation::kSelection || levels_[id] != Exactness::kInexact;
      if (is_fp16(id) && may_be_wide) operands.emplace(&op, id);
    }
  }

  /// Whether it is a cast of values that were fp16 before. coremltools puts one on each variable of a loop, where a
  /// rounding would copy the whole tensor in every iteration.
  bool casts_back(ValueId id) const {
    constexpr size_t kMostValues = 32;
    if (graph_.producer(id) == nullptr || graph_.producer(id)->kind != "cast") return false;
    std::vector<ValueId> reached = graph_.sources(id);
    for (size_t i = 0; i < reached.size(); ++i) {
      const Constant* constant = function_.constant(reached[i]);
      if (constant != nullptr ? is_small_and_exact(*constant) : is_fp16(reached[i])) continue;
      if (graph_.derivation(reached[i]) != Derivation::kSelection || reached.size() > kMostValues) return false;
      for (const ValueId source : graph_.sources(reached[i])) {
        if (std::ranges::find(reached, source) == reached.end()) reached.push_back(source);
      }
    }
    return !reached.empty();
  }

  /// Marks one value of the walk upstream, and returns whether the walk goes on to its sources.
  bool visit(ValueId id) {
    const bool is_inexact = !is_exact(id);
    const Derivation derivation = graph_.derivation(id);
    if (derivation == Derivation::kGiven) return false;
    if (casts_back(id)) return true;
    // Where a loop scatters into one tensor, rounding the result would copy all of it in every iteration. The decisions
    // round their own operands instead.
    if (derivation == Derivation::kReduction && graph_.is_in_loop(id) &&
        ops::has_trait(*graph_.producer(id), ops::kScatter)) {
      has_wide_sums_ = true;
      return true;
    }
    if (derivation == Derivation::kSelection) {
      const auto is_wide = [&](ValueId source) { return is_dequantized(function_.constant(source)); };
      const bool is_roundable = graph_.producer(id) != nullptr && function_.type(id).kind == ir::ValueKind::kTensor;
      if (is_fp16(id) && is_roundable && std::ranges::any_of(graph_.sources(id), is_wide)) results.insert(id);
      return true;
    }
    if (is_fp16(id)) computed.insert(id);
    if (is_fp16(id) && is_inexact) results.insert(id);
    if (derivation == Derivation::kElementwise && is_inexact) round_operands(*graph_.producer(id));
    return derivation == Derivation::kElementwise || !is_inexact;
  }

  const ir::Function& function_;
  ValueGraph graph_;
  std::vector<Exactness> levels_;
  bool has_wide_sums_ = false;
};

class RoundingInserter {
 public:
  RoundingInserter(ir::Function& function, const Roundings& roundings) : function_(function), roundings_(roundings) {}

  void rewrite(ir::Block& block) {
    std::vector<ir::Op> ops;
    for (ir::Op& op : block.ops) {
      for (ir::Block& nested : op.blocks) rewrite(nested);
      for (ir::Arg& arg : op.args) {
        for (ValueId& id : arg.values) {
          const bool needs_own = roundings_.operands.contains({&op, id}) && !rounded_.contains(id);
          id = needs_own ? add_rounding(id, op.line, ops) : current(id);
        }
      }
      const std::vector<ValueId> outputs = op.outputs;
      const int line = op.line;
      ops.push_back(std::move(op));
      for (const ValueId id : outputs) {
        if (roundings_.results.contains(id)) rounded_[id] = add_rounding(id, line, ops);
      }
    }
    for (ValueId& id : block.results) id = current(id);
    block.ops = std::move(ops);
  }

 private:
  ValueId current(ValueId id) const {
    const auto found = rounded_.find(id);
    return found == rounded_.end() ? id : found->second;
  }

  ValueId add_rounding(ValueId id, int line, std::vector<ir::Op>& ops) {
    const ir::Value value = function_.values[id];
    const ValueId result = function_.add_value(value.name, value.type);
    ops.push_back({.kind = "round_to_fp16", .args = {{"x", {id}}}, .outputs = {result}, .line = line});
    return result;
  }

  ir::Function& function_;
  const Roundings& roundings_;
  std::unordered_map<ValueId, ValueId> rounded_;
};

}  // namespace

bool is_decision(const ir::Op& op, const ir::Function& function) {
  const bool decides = ops::has_trait(op, ops::kDecision) ||
                       (ops::has_trait(op, ops::kCast) && !is_float(function.type(op.outputs[0]).dtype));
  return decides && !float_operands(op, function).empty();
}

// restore_divisions: x * fp16(1 / n) -> x / n, where x comes from integers and leads to a decision. A count of samples
// may have no fp16 value, so the declared types give no answer for it, and the source model's has to be kept.
void restore_divisions(ir::Function& function) {
  const Roundings roundings(function);
  const auto restore = [&](const auto& self, ir::Block& block) -> void {
    for (ir::Op& op : block.ops) {
      for (ir::Block& nested : op.blocks) self(self, nested);
      const std::optional<Division> division = as_division(op, function);
      if (!division || !roundings.is_exact(op.outputs[0])) continue;
      op.kind = "real_div";
      op.args = {{"x", {division->dividend}}, {"y", {function.add_constant(make_float(division->divisor))}}};
    }
  };
  restore(restore, function.body);
}

void round_decisions(ir::Function& function) {
  Roundings roundings(function);
  roundings.find();
  if (!roundings.results.empty() || !roundings.operands.empty())
    RoundingInserter(function, roundings).rewrite(function.body);
  // Declaring an op fp32 keeps it off the approximate methods.
  for (const ValueId id : roundings.computed) function.values[id].type.dtype = DType::kFp32;
}

std::unordered_set<ValueId> exact_decisions(const ir::Function& function) {
  const Roundings roundings(function);
  std::unordered_set<ValueId> results;
  for (const ir::Op* decision : roundings.decisions) {
    if (roundings.is_exact(*decision)) results.insert(decision->outputs[0]);
  }
  return results;
}

}  // namespace milrun::passes
