#include "runtime/padding/elementwise_step.h"

#include <array>

#include "ops/lowering.h"
#include "runtime/padding/local_step.h"
#include "runtime/padding/rules.h"

namespace milrun::runtime {

bool with_elementwise_step(const Step& step, const ops::Operand* table, FunctionRef<void(const ElementwiseStep&)> use) {
  std::array<ElementwiseStep::Input, kernels::kMaxInputs> inputs{};
  if (step.binding.def->lower == nullptr) {
    if (step.op->kind != "fused_elementwise") return false;
    const ops::Call call(step.binding, table, {});
    const std::span<const int32_t> trailing_axes = call.ints("trailing_axes");
    for (size_t i = 0; i < trailing_axes.size(); ++i) inputs[i] = {slot_of(step, "inputs") + i, trailing_axes[i]};
    const std::span<const int32_t> words = call.ints("instructions");
    use({{reinterpret_cast<const kernels::Instruction*>(words.data()),
          words.size_bytes() / sizeof(kernels::Instruction)},
         {inputs.data(), trailing_axes.size()}});
    return true;
  }
  // Each place among the operands must count by itself, even if two hold the same value.
  thread_local LocalStep local;
  local.take(step, table);
  ops::Lowering lowering;
  lowering.finish(step.binding.def->lower(local.call({}), lowering));
  const size_t slots = step.binding.operands.size();
  size_t count = 0;
  for (const auto& [tensor, trailing_axes] : lowering.inputs()) {
    size_t slot = 0;
    while (slot < slots && &local.operand(slot) != tensor) ++slot;
    if (slot == slots) return false;
    inputs[count++] = {slot, trailing_axes};
  }
  use({lowering.instructions(), {inputs.data(), count}});
  return true;
}

}  // namespace milrun::runtime
