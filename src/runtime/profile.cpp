#include "runtime/profile.h"

namespace milrun::runtime {
namespace {

double flops_of(const Step& step, const ops::Operand* table) {
  const ops::Call call(step.binding, table, {});
  const std::string& kind = step.op->kind;
  const auto count = [](const Shape& shape, int first) {
    return static_cast<double>(shape.count(first, shape.rank()));
  };
  if (step.op->outputs.empty()) return 0;
  const double results = count(table[step.op->outputs[0]].shape, 0);
  if (is_one_of(*step.op, {"linear", "conv", "fused_linear", "fused_conv"}))
    return 2 * results * count(call.shape("weight"), 1);
  if (kind == "conv_transpose") return 2 * count(call.shape("x"), 0) * count(call.shape("weight"), 1);
  if (kind == "einsum") return 2 * results * static_cast<double>(call.shape("values").back());
  const auto inner_size = [&](ops::Key key, bool is_last) {
    const Shape& shape = call.shape(key);
    return static_cast<double>(shape[std::max(0, shape.rank() - (is_last ? 1 : 2))]);
  };
  if (kind == "matmul") return 2 * results * inner_size("x", !call.flag("transpose_x"));
  if (kind.ends_with("attention"))
    return 2 * (results + count(call.shape("query"), 0)) * inner_size("key", call.flag("key_is_transposed"));
  return 0;
}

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

StepProfile describe(const Plan& plan, const Step& step, const ops::Operand* table) {
  constexpr int kShownOperands = 2;
  StepProfile profile{step.op->kind, "", "", step.op->line};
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

void Profiler::before(const Step& /*step*/) { start_ = std::chrono::steady_clock::now(); }

void Profiler::after(const Plan& plan, const Step& step, const ops::Operand* table) {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  if (std::ssize(positions_) < plan.step_count) positions_.resize(plan.step_count, -1);
  if (positions_[step.index] < 0) {
    positions_[step.index] = static_cast<int>(steps_.size());
    steps_.push_back(describe(plan, step, table));
  }
  StepProfile& profile = steps_[positions_[step.index]];
  profile.seconds += elapsed.count();
  profile.flops += flops_of(step, table);
  profile.bytes += bytes_of(step, table);
}

}  // namespace milrun::runtime
