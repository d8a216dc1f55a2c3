// Runs single ops outside any plan, for the verifier and for constant folding.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/program.h"
#include "ops/op.h"

namespace milrun::ops {

struct Evaluated {
  DType dtype;  ///< The type that the op gives. The constant may be stored in a wider one.
  ConstantPtr constant;
};

/// Runs an op whose operands are all constants. Before it starts, it takes the results' elements from `budget`, if
/// there is one; it returns nothing if they do not fit.
std::vector<Evaluated> evaluate(const ir::Op& op, const ir::Function& function, int64_t* budget = nullptr);

/// Runs an op whose operands in `table` are constants or have elements, given the types that `infer` returned.
Constants evaluate(const Binding& binding, std::span<const Operand> table, const Types& types);

}  // namespace milrun::ops
