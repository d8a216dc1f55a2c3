#include "runtime/placement.h"

#include <algorithm>

#include "backends/gpu/device_state.h"
#include "backends/lowering/rules.h"

namespace milrun::runtime {
namespace {

void collect_steps(PlannedBlock& block, std::vector<Step*>& steps) {
  for (Step& step : block.steps) {
    steps.push_back(&step);
    for (PlannedBlock& nested : step.blocks) collect_steps(nested, steps);
  }
}

bool has_state(const Step& step, const ir::Function& function) {
  return std::ranges::any_of(step.binding.operands,
                             [&](ir::ValueId id) { return function.type(id).kind == ir::ValueKind::kState; });
}

std::string_view reason_without_dataflow(const Step& step, const ir::Function& function) {
  if (step.rule == nullptr && step.def().view == nullptr) return "it has no GPU kernel";
  for (const ir::ValueId id : step.binding.operands) {
    const ir::Type& type = function.type(id);
    if (type.kind == ir::ValueKind::kList) return "a GPU keeps no lists";
    if (type.kind == ir::ValueKind::kState && !backends::DeviceState::suits(type))
      return "a GPU keeps no state of that type or size";
  }
  return {};
}

void find_host_operands(Step& step, const ir::Function& function) {
  for (size_t slot = 0; slot < step.binding.operands.size(); ++slot) {
    const ops::Param& param = step.binding.param_at(slot);
    const bool is_read = param.is_setting() || (step.rule != nullptr && step.rule->only_moves && param.has(ops::kData));
    if (is_read && function.constant(step.binding.operands[slot]) == nullptr)
      step.host_operands.push_back(step.binding.operands[slot]);
  }
}

/// Marks all that can be reached from `waiting` along `edges`, except through the values that are marked already.
void mark_reached(std::vector<ir::ValueId> waiting, const std::vector<std::vector<ir::ValueId>>& edges,
                  std::vector<char>& marks) {
  while (!waiting.empty()) {
    const ir::ValueId id = waiting.back();
    waiting.pop_back();
    if (std::exchange(marks[id], 1) == 0) waiting.insert(waiting.end(), edges[id].begin(), edges[id].end());
  }
}

}  // namespace

void place_steps(Plan& plan) {
  const ir::Function& function = plan.function;
  std::vector<Step*> steps;
  collect_steps(plan.body, steps);

  // The edges follow elements, so none leads from a tensor to its shape. A step's results stand or fall with its first.
  std::vector<std::vector<ir::ValueId>> readers(function.values.size());
  std::vector<std::vector<ir::ValueId>> sources(function.values.size());
  const auto connect = [&](ir::ValueId result, ir::ValueId source) {
    readers[source].push_back(result);
    sources[result].push_back(source);
  };
  std::vector<ir::ValueId> heavy;
  std::vector<ir::ValueId> needed;
  for (Step* step : steps) {
    const std::vector<ir::ValueId>& operands = step->binding.operands;
    const std::vector<ir::ValueId>& results = step->op->outputs;
    if (!step->blocks.empty()) {
      ir::for_each_alias(*step->op, connect);
      needed.push_back(step->op->kind == "cond" ? operands[0] : step->op->blocks[0].results[0]);
      continue;
    }
    step->rule = backends::find_rule(step->def());
    step->cpu_reason = reason_without_dataflow(*step, function);
    find_host_operands(*step, function);
    needed.insert(needed.end(), step->host_operands.begin(), step->host_operands.end());
    step->for_each_element_read([&](size_t slot) {
      if (!results.empty()) connect(results[0], operands[slot]);
      if (!step->cpu_reason.empty()) needed.push_back(operands[slot]);
    });
    for (size_t i = 1; i < results.size(); ++i) connect(results[i], results[0]);
    const bool is_heavy =
        step->def().has(ops::kMatmul | ops::kAttention) || (has_state(*step, function) && !step->is_shape_only);
    if (is_heavy && step->cpu_reason.empty() && !results.empty()) heavy.push_back(results[0]);
  }

  // What follows from a matmul or a state is on the device anyway. All else that the CPU needs, it computes itself,
  // which saves a wait for the device.
  std::vector<char> is_heavy(function.values.size());
  mark_reached(heavy, readers, is_heavy);
  std::vector<char> is_heavy_or_needed = is_heavy;
  mark_reached(needed, sources, is_heavy_or_needed);
  for (Step* step : steps) {
    if (!step->cpu_reason.empty() || step->op->outputs.empty()) continue;
    const ir::ValueId result = step->op->outputs[0];
    if (is_heavy_or_needed[result] != 0 && is_heavy[result] == 0)
      step->cpu_reason = "the CPU needs its result, for a shape, a condition or a step of its own";
  }
}

}  // namespace milrun::runtime
