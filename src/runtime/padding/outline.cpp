#include "runtime/padding/outline.h"

#include <algorithm>

namespace milrun::runtime {
namespace {

bool is_plain(const Step& step, const ir::Function& function) {
  const auto is_list = [&](ir::ValueId id) { return function.type(id).kind == ir::ValueKind::kList; };
  return step.blocks.empty() && std::ranges::none_of(step.op->outputs, is_list) &&
         std::ranges::none_of(step.binding.operands, is_list);
}

/// The elements of a constant weight that go into one element of the result; 0 if the step has no such weight.
int64_t weight_depth(const Step& step, const ir::Function& function) {
  if (const Constant* weight = function.constant(step.op->arg("weight")); weight != nullptr && weight->shape.rank() > 1)
    return weight->shape.count(1, weight->shape.rank());
  const Constant* right = step.op->kind == "matmul" ? function.constant(step.op->arg("y")) : nullptr;
  if (right == nullptr || right->shape.rank() < 2) return 0;
  return std::min(right->shape.back(), right->shape[right->shape.rank() - 2]);
}

/// Whether the step is cheap next to a layer, and the same whenever in the call it runs.
bool may_run_early(const Step& step, const ir::Function& function) {
  constexpr int64_t kSmallTable = 4096;
  const auto is_state = [&](ir::ValueId id) { return function.type(id).kind == ir::ValueKind::kState; };
  const auto is_large = [&](ir::ValueId id) {
    return function.constant(id) != nullptr && function.constant(id)->shape.count() > kSmallTable;
  };
  const std::string& kind = step.op->kind;
  return !step.binding.def->random && step.op->find_arg("weight") == nullptr && !kind.ends_with("attention") &&
         std::ranges::none_of(step.binding.operands, is_state) &&
         (kind != "matmul" || std::ranges::none_of(step.binding.operands, is_large));
}

/// The operands whose elements can show that part of the step's other operands does not count.
std::vector<ir::ValueId> masks_of(const Step& step) {
  const ir::Op& op = *step.op;
  if (op.kind == "fused_elementwise") return op.find_arg("inputs")->values;
  if (op.kind == "mul" || op.kind == "matmul") return {op.arg("x"), op.arg("y")};
  if (op.kind == "select") return {op.arg("cond")};
  if (op.kind == "gather") return {op.arg("indices")};
  if (op.kind.ends_with("attention") && op.arg("attn_mask") != ir::kNoValue) return {op.arg("attn_mask")};
  if (op.kind == "add_to_state_slots") return {op.arg("weights")};
  if (op.kind == "scale_state_rows") return {op.arg("factors")};
  return {};
}

}  // namespace

Outline::Outline(const Plan& plan) : plan(plan), producers(plan.operands.size(), -1) {
  const ir::Function& function = plan.function;
  const std::vector<Step>& steps = plan.body.steps;
  std::vector<char> is_late(producers.size());
  std::vector<char> is_sought(producers.size());
  bool has_weights_so_far = false;
  for (int position = 0; position < std::ssize(steps) && is_plain(steps[position], function); ++position) {
    const Step& step = steps[position];
    Entry& entry = entries.emplace_back(Entry{may_run_early(step, function), rule_of(*step.binding.def)});
    for_each_element_read(step, [&](size_t slot) {
      if (is_late[step.binding.operands[slot]] != 0) entry.is_early = false;
    });
    for (const ir::ValueId id : step.op->outputs) {
      const ir::Type& type = function.type(id);
      producers[id] = position;
      is_late[id] = static_cast<char>(!entry.is_early);
      // Shape rules read integers and single numbers.
      is_sought[id] = static_cast<char>(!is_float(type.dtype) || (type.is_static() && type.shape.count() == 1));
    }
    if (step.op->outputs.empty()) writers.push_back(position);
    if (const int64_t depth = weight_depth(step, function); depth > 0) {
      entry.depth = 2 * depth;
      products.push_back(position);
      has_weights_so_far = true;
    }
    if (entry.is_early) continue;
    for (const ir::ValueId id : masks_of(step)) {
      is_sought[id] = 1;
      const bool reads_state = step.op->outputs.empty() || step.op->find_arg("key_state") != nullptr;
      if (has_weights_so_far && is_late[id] == 0 && function.constant(id) == nullptr && !reads_state)
        may_drop_rows = true;
    }
    // The lengths of rotated keys depend on the tables.
    if (step.op->kind == "rotary") is_sought[step.op->arg("cos")] = is_sought[step.op->arg("sin")] = 1;
  }

  // Only what is sought runs early, and what that is made of. The rest can then be cut.
  std::vector<char> is_read_later(producers.size());
  for (const ir::ValueId id : function.body.results) is_read_later[id] = 1;
  for (size_t position = entries.size(); position < steps.size(); ++position)
    ir::for_each_read(*steps[position].op, [&](ir::ValueId id) { is_read_later[id] = 1; });
  for (size_t position = entries.size(); position-- > 0;) {
    const Step& step = steps[position];
    Entry& entry = entries[position];
    entry.is_early =
        entry.is_early && std::ranges::any_of(step.op->outputs, [&](ir::ValueId id) { return is_sought[id] != 0; });
    late_steps += entry.is_early ? 0 : 1;
    for_each_element_read(
        step, [&](size_t slot) { (entry.is_early ? is_sought : is_read_later)[step.binding.operands[slot]] = 1; });
  }
  for (size_t position = entries.size(); position-- > 0;) {
    if (!entries[position].is_early) continue;
    for_each_element_read(steps[position], [&](size_t slot) {
      const ir::ValueId id = steps[position].binding.operands[slot];
      if (std::exchange(is_read_later[id], 1) == 0) entries[position].dying.push_back(id);
    });
  }

  const auto is_static = [&](int position) { return function.type(steps[position].op->outputs[0]).is_static(); };
  if (std::ranges::all_of(products, is_static) && !is_worth_searching(plan.operands.data())) may_drop_rows = false;
}

bool Outline::is_worth_searching(const ops::Operand* table) const {
  // The search takes about 0.2 microseconds a step, and this much work a hundred times as long.
  constexpr double kLeastWorkPerStep = 2e6;
  double work = 0;
  for (const int position : products) {
    const ops::Operand& result = table[plan.body.steps[position].op->outputs[0]];
    work += static_cast<double>(result.count()) * static_cast<double>(entries[position].depth);
  }
  return work >= kLeastWorkPerStep * static_cast<double>(late_steps);
}

}  // namespace milrun::runtime
