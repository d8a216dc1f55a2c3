#pragma once

#include <span>

#include "backends/lowering/builder.h"
#include "kernels/elementwise.h"

namespace milrun::backends {

/// Runs the instructions on inputs that broadcast to `result`. All may have any strides, and an input may be `result`.
void launch_elementwise(StepBuilder& builder, std::span<const kernels::Instruction> instructions,
                        std::span<const TensorRef> inputs, const TensorRef& result);

/// One instruction on as many inputs as it takes.
void launch_opcode(StepBuilder& builder, kernels::Opcode opcode, std::initializer_list<TensorRef> inputs,
                   const TensorRef& result);

inline void launch_copy(StepBuilder& builder, const TensorRef& from, const TensorRef& to) {
  launch_opcode(builder, kernels::Opcode::kCopy, {from}, to);
}

}  // namespace milrun::backends
