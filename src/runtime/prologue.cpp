#include "runtime/prologue.h"

#include <algorithm>

namespace milrun::runtime {
namespace {

/// Whether any operand of the step passes the test.
bool has_operand(const Step& step, FunctionRef<bool(ir::ValueId, const ops::Param&)> test) {
  for (size_t slot = 0; slot < step.binding.operands.size(); ++slot) {
    if (test(step.binding.operands[slot], step.binding.param_at(slot))) return true;
  }
  return false;
}

bool touches_state(const Step& step) {
  return has_operand(step, [](ir::ValueId /*id*/, const ops::Param& param) { return param.has(ops::kState); });
}

bool multiplies_by_weights(const Step& step, const ir::Function& function) {
  return step.def().has(ops::kMatmul) && has_operand(step, [&](ir::ValueId id, const ops::Param& param) {
           return param.has(ops::kWeight | ops::kFactor) && function.constant(id) != nullptr &&
                  function.constant(id)->shape.rank() > 1;
         });
}

/// Whether the step is cheap next to a layer, and gives the same result whenever in the call it runs.
bool may_run_ahead(const Step& step, const ir::Function& function) {
  // A matmul with a constant this small may well build a mask or a table of positions.
  constexpr int64_t kSmallTable = 4096;
  const auto is_layer_weight = [&](ir::ValueId id, const ops::Param& param) {
    const Constant* constant = function.constant(id);
    return param.has(ops::kWeight) ||
           (param.has(ops::kFactor) && constant != nullptr && constant->shape.count() > kSmallTable);
  };
  return !step.def().has(ops::kRandom | ops::kAttention) && !touches_state(step) && !has_operand(step, is_layer_weight);
}

/// Whether the shapes of the step's results can be found before the deferred steps have run.
bool has_early_shapes(const Step& step, const ir::Function& function, const std::vector<char>& is_deferred) {
  const auto is_list = [&](ir::ValueId id) { return function.type(id).kind == ir::ValueKind::kList; };
  return step.blocks.empty() && std::ranges::none_of(step.op->outputs, is_list) &&
         !has_operand(step, [&](ir::ValueId id, const ops::Param& param) {
           return is_list(id) || (param.is_setting() && is_deferred[id] != 0);
         });
}

}  // namespace

Prologue::Prologue(const Plan& plan) : plan(plan), producers(plan.operands.size(), -1) {
  const ir::Function& function = plan.function;
  const std::vector<Step>& steps = plan.body.steps;

  // Forwards: find the steps that could run ahead, and the values that would be useful to know.
  std::vector<char> is_deferred(producers.size());
  std::vector<char> is_useful(producers.size());
  bool has_seen_weights = false;
  for (int position = 0; position < std::ssize(steps); ++position) {
    const Step& step = steps[position];
    if (!has_early_shapes(step, function, is_deferred)) break;
    Entry& entry = entries.emplace_back(
        Entry{.runs_ahead = may_run_ahead(step, function), .has_weights = multiplies_by_weights(step, function)});
    step.for_each_element_read([&](size_t slot) {
      if (is_deferred[step.binding.operands[slot]] != 0) entry.runs_ahead = false;
    });
    for (const ir::ValueId id : step.op->outputs) {
      const ir::Type& type = function.type(id);
      producers[id] = position;
      is_deferred[id] = static_cast<char>(!entry.runs_ahead);
      // Integers and single numbers are masks, indices or bounds more often than not.
      is_useful[id] = static_cast<char>(!is_float(type.dtype) || (type.is_static() && type.shape.count() == 1));
    }
    if (step.def().has(ops::kWritesState)) state_writers.push_back(position);
    has_seen_weights = has_seen_weights || entry.has_weights;
    step.for_each_element_read([&](size_t slot) {
      const ir::ValueId id = step.binding.operands[slot];
      const ops::Param& param = step.binding.param_at(slot);
      if (param.is_setting() || (!entry.runs_ahead && param.has(ops::kMayMask | ops::kBoundsNorm))) is_useful[id] = 1;
      // A mask on a state saves nothing by itself, since the caller reads the whole state unless it says otherwise.
      const bool is_known_mask = param.has(ops::kMayMask) && is_deferred[id] == 0 && function.constant(id) == nullptr;
      if (is_known_mask && !entry.runs_ahead && has_seen_weights && !touches_state(step)) may_drop_rows = true;
    });
  }

  // Backwards: run ahead only the steps that lead to a useful value. The others wait, so that they can be limited.
  std::vector<char> is_read_later(producers.size());
  for (const ir::ValueId id : function.body.results) is_read_later[id] = 1;
  for (size_t position = entries.size(); position < steps.size(); ++position)
    ir::for_each_read(*steps[position].op, [&](ir::ValueId id) { is_read_later[id] = 1; });
  for (size_t position = entries.size(); position-- > 0;) {
    const Step& step = steps[position];
    Entry& entry = entries[position];
    entry.runs_ahead =
        entry.runs_ahead && std::ranges::any_of(step.op->outputs, [&](ir::ValueId id) { return is_useful[id] != 0; });
    deferred_count += entry.runs_ahead ? 0 : 1;
    step.for_each_element_read(
        [&](size_t slot) { (entry.runs_ahead ? is_useful : is_read_later)[step.binding.operands[slot]] = 1; });
  }

  // Backwards again: a value that only the prologue reads dies at its last reader there.
  for (size_t position = entries.size(); position-- > 0;) {
    if (!entries[position].runs_ahead) continue;
    steps[position].for_each_element_read([&](size_t slot) {
      const ir::ValueId id = steps[position].binding.operands[slot];
      if (std::exchange(is_read_later[id], 1) == 0) entries[position].dying.push_back(id);
    });
  }

  // With fixed shapes and settings it is known already whether any call will be worth searching.
  bool is_static = true;
  for (size_t position = 0; position < entries.size(); ++position) {
    if (!entries[position].has_weights) continue;
    is_static = is_static && ops::Call(steps[position].binding, plan.operands.data(), {}).can_infer();
    const auto check = [&](ir::ValueId id) { is_static = is_static && function.type(id).is_static(); };
    ir::for_each_read(*steps[position].op, check);
    std::ranges::for_each(steps[position].op->outputs, check);
  }
  if (is_static && !is_worth_searching(plan.operands.data())) may_drop_rows = false;
}

double Prologue::work_of(size_t position, const ops::Operand* table) const {
  const Step& step = plan.body.steps[position];
  return entries[position].has_weights ? step.flops(table) : static_cast<double>(table[step.op->outputs[0]].count());
}

bool Prologue::is_worth_searching(const ops::Operand* table) const {
  // The search takes about 0.2 microseconds a step, and this many FLOPs take a hundred times as long.
  constexpr double kLeastFlopsPerStep = 2e6;
  double flops = 0;
  for (size_t position = 0; position < entries.size(); ++position)
    flops += entries[position].has_weights ? work_of(position, table) : 0;
  return flops >= kLeastFlopsPerStep * static_cast<double>(deferred_count);
}

}  // namespace milrun::runtime
