#include "runtime/plan.h"

#include <algorithm>
#include <unordered_map>

#include "backends/gpu/weights.h"
#include "kernels/decode.h"
#include "ops/registry.h"
#include "runtime/placement.h"

namespace milrun::runtime {
namespace {

kernels::Arithmetic arithmetic_of(const ir::Op& op, const ir::Function& function, Precision precision) {
  using kernels::Arithmetic;
  if (precision == Precision::kFp16) return Arithmetic::kRounded;
  if (precision == Precision::kInt8) return Arithmetic::kAsInt8;
  const bool is_fp16 = !op.outputs.empty() && function.type(op.outputs[0]).dtype == DType::kFp16;
  return precision == Precision::kAuto && is_fp16 ? Arithmetic::kAsFp16 : Arithmetic::kFp32;
}

void note_read(Plan& plan, ir::ValueId id, unsigned flags) {
  if ((flags & ops::kShapeOnly) != 0) return;
  plan.is_read[id] = 1;
  if ((flags & ops::kStrided) == 0) plan.may_be_strided[id] = 0;
  ops::Operand& operand = plan.operands[id];
  if (operand.constant == nullptr || operand.dtype == DType::kString) return;
  if ((flags & ops::kStored) == 0 || kernels::is_stored_as_words(*operand.constant)) {
    operand.data = const_cast<void*>(kernels::words_of(*operand.constant));
  }
}

void find_lifetimes(PlannedBlock& planned) {
  constexpr int kSurvives = -1;
  const ir::Block& block = *planned.block;
  std::unordered_map<ir::ValueId, int> last_step;
  std::vector<ir::ValueId> own = block.params;
  for (const ir::ValueId id : block.params) last_step[id] = kSurvives;
  for (int i = 0; i < std::ssize(block.ops); ++i) {
    ir::for_each_read(block.ops[i], [&](ir::ValueId id) { last_step[id] = i; });
    for (const ir::ValueId id : block.ops[i].outputs) {
      last_step[id] = i;
      own.push_back(id);
    }
  }
  for (const ir::ValueId id : block.results) last_step[id] = kSurvives;
  for (const ir::ValueId id : own)
    (last_step[id] == kSurvives ? planned.survivors : planned.steps[last_step[id]].dying).push_back(id);
}

bool may_update_in_place(const Step& step, const ir::Function& function) {
  if (!step.def().has(ops::kUpdatesInPlace)) return false;
  const std::vector<ir::ValueId>& operands = step.binding.operands;
  const auto needs_rounding = [&](ir::ValueId id) {
    return step.arithmetic == kernels::Arithmetic::kRounded && is_float(function.type(id).dtype) &&
           function.type(id).dtype != function.type(step.op->outputs[0]).dtype;
  };
  return std::ranges::count(step.dying, operands[0]) == 1 && std::ranges::count(operands, operands[0]) == 1 &&
         std::ranges::none_of(operands, needs_rounding);
}

PlannedBlock plan_block(Plan& plan, const ir::Block& block, Precision precision) {
  PlannedBlock planned{&block, std::vector<Step>(block.ops.size())};
  for (const ir::ValueId id : block.results) note_read(plan, id, 0);
  // Backwards, so that all readers of a step's results have been seen.
  for (size_t position = block.ops.size(); position-- > 0;) {
    const ir::Op& op = block.ops[position];
    Step& step = planned.steps[position];
    step.op = &op;
    try {
      step.binding = ops::bind(op, plan.function);
    } catch (const Error& error) {
      rethrow_at(ir::place_of(op, plan.function, plan.source), error);
    }
    step.arithmetic = arithmetic_of(op, plan.function, precision);
    step.index = plan.step_count++;
    if (step.def().has(ops::kCast) && plan.function.type(step.binding.operands[0]).dtype == DType::kFp16)
      plan.operands[op.outputs[0]].is_widened = plan.function.type(op.outputs[0]).dtype == DType::kFp32;
    // A view or a state that is wanted only for its shape needs no elements, and so neither does its source.
    step.is_shape_only = (step.def().view != nullptr || step.def().has(ops::kReadsState)) &&
                         std::ranges::none_of(op.outputs, [&](ir::ValueId id) { return plan.is_read[id] != 0; });
    const auto params = step.binding.def->params;
    for (size_t i = step.is_shape_only ? 1 : 0; i < params.size(); ++i) {
      for (const ir::ValueId id : step.binding.operands_of(i)) note_read(plan, id, params[i].flags);
    }
    for (const ir::Block& nested : op.blocks) step.blocks.push_back(plan_block(plan, nested, precision));
  }
  find_lifetimes(planned);
  for (Step& step : planned.steps) step.may_update_in_place = may_update_in_place(step, plan.function);
  return planned;
}

}  // namespace

void Step::for_each_element_read(FunctionRef<void(size_t)> visit) const {
  const std::span<const ops::Param> params = def().params;
  for (size_t i = is_shape_only ? 1 : 0; i < params.size(); ++i) {
    if (params[i].has(ops::kShapeOnly)) continue;
    for (int slot = binding.starts[i]; slot < binding.starts[i + 1]; ++slot) visit(slot);
  }
}

Plan::Plan(ir::Function function, std::string source, Precision precision, std::shared_ptr<backends::Gpu> gpu)
    : function(std::move(function)),
      source(std::move(source)),
      gpu(std::move(gpu)),
      gpu_weights(this->gpu ? std::make_shared<backends::Weights>(*this->gpu) : nullptr),
      may_be_strided(this->function.values.size(), 1),
      is_read(may_be_strided.size()) {
  operands.reserve(may_be_strided.size());
  for (const ir::Value& value : this->function.values) operands.push_back(ops::operand_of(value));
  body = plan_block(*this, this->function.body, precision);
  if (this->gpu) place_steps(*this);
}

}  // namespace milrun::runtime
