#pragma once

#include <span>

#include "core/function_ref.h"
#include "kernels/elementwise.h"
#include "runtime/plan.h"

namespace milrun::runtime {

/// An element-wise step, fused or not, as the kernel runs it.
struct ElementwiseStep {
  struct Input {
    size_t slot;  ///< In Binding::operands.
    int trailing_axes;
  };

  std::span<const kernels::Instruction> instructions;
  std::span<const Input> inputs;
};

/// Returns false, with `use` not called, if the step is not element-wise or reads more than its operands.
bool with_elementwise_step(const Step& step, const ops::Operand* table, FunctionRef<void(const ElementwiseStep&)> use);

}  // namespace milrun::runtime
