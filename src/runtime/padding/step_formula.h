#pragma once

#include <span>

#include "core/function_ref.h"
#include "kernels/formula.h"
#include "runtime/plan.h"

namespace milrun::runtime {

/// An element-wise step, fused or not, as the kernel runs it.
struct StepFormula {
  struct Input {
    size_t slot;  ///< In Binding::operands.
    int trailing_axes;
  };

  std::span<const kernels::Step> steps;
  std::span<const Input> inputs;
};

/// Returns false, with `use` not called, if the step is not element-wise or reads more than its operands.
bool with_formula(const Step& step, const ops::Operand* table, FunctionRef<void(const StepFormula&)> use);

}  // namespace milrun::runtime
