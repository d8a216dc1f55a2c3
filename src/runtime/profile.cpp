#include "runtime/profile.h"

#include "runtime/executor.h"

namespace milrun::runtime {
namespace {

/// Constants are read whole, and other values in proportion to the share of the step that is computed.
double bytes_of(const Step& step, const ops::Operand* table, double share) {
  int64_t stored = 0;
  int64_t words = 0;
  bool moves_nothing = step.is_shape_only;
  for (const ir::ValueId id : step.binding.operands) {
    const ops::Operand& operand = table[id];
    if (operand.constant != nullptr) {
      stored += operand.constant->stored_size();
    } else if (operand.state == nullptr && !operand.list) {
      words += operand.count();
    }
  }
  for (const ir::ValueId id : step.op->outputs) {
    if (!table[id].list) words += table[id].count();
    moves_nothing =
        moves_nothing || (step.def().view != nullptr &&
                          (!table[id].is_dense() || table[id].data == table[step.binding.operands[0]].data));
  }
  return moves_nothing ? 0 : static_cast<double>(stored) + share * static_cast<double>(words) * sizeof(Word);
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
  const double share = is_narrowed ? executor.region()->share_of(table[step.op->outputs[0]]) : 1;
  profile.flops += share * step.flops(table);
  profile.bytes += bytes_of(step, table, share);
}

}  // namespace milrun::runtime
