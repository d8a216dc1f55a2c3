#include "runtime/profile.h"

#include "runtime/executor.h"

namespace milrun::runtime {
namespace {

double bytes_of(const Step& step, const ops::Operand* table) {
  int64_t bytes = 0;
  bool moves_nothing = step.is_shape_only;
  for (const ir::ValueId id : step.binding.operands) {
    const ops::Operand& operand = table[id];
    if (operand.state == nullptr && !operand.list)
      bytes += operand.constant != nullptr ? operand.constant->stored_size() : operand.count() * int64_t{sizeof(Word)};
  }
  for (const ir::ValueId id : step.op->outputs) {
    if (!table[id].list) bytes += table[id].count() * int64_t{sizeof(Word)};
    moves_nothing =
        moves_nothing || (step.binding.def->view != nullptr &&
                          (!table[id].is_dense() || table[id].data == table[step.binding.operands[0]].data));
  }
  return moves_nothing ? 0 : static_cast<double>(bytes);
}

StepProfile describe_step(const Plan& plan, const Step& step, const ops::Operand* table) {
  constexpr int kShownOperands = 2;
  StepProfile profile{.kind = step.op->kind, .line = step.op->line};
  int shown = 0;
  for (const ir::ValueId id : step.binding.operands) {
    if (table[id].rank() > 1 && shown++ < kShownOperands) profile.shapes += to_string(table[id].shape) + " ";
  }
  if (!step.op->outputs.empty()) {
    profile.name = plan.function.values[step.op->outputs[0]].name;
    profile.shapes += "-> " + to_string(table[step.op->outputs[0]].shape);
  }
  return profile;
}

}  // namespace

void Profiler::end_step(const Plan& plan, const Step& step, Executor& executor) {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  const ops::Operand* table = executor.workspace().values();
  if (std::ssize(positions_) < plan.step_count) positions_.resize(plan.step_count, -1);
  if (positions_[step.index] < 0) {
    positions_[step.index] = static_cast<int>(steps_.size());
    steps_.push_back(describe_step(plan, step, table));
    steps_.back().method = ops::to_string(executor.workspace().last_method());
  }
  StepProfile& profile = steps_[positions_[step.index]];
  profile.seconds += elapsed.count();
  const bool is_narrowed = executor.region() != nullptr && !step.op->outputs.empty();
  profile.flops += step.flops(table) * (is_narrowed ? executor.region()->share_of(table[step.op->outputs[0]]) : 1);
  profile.bytes += bytes_of(step, table);
}

}  // namespace milrun::runtime
