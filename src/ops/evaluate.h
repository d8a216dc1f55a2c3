// Runs single ops outside any plan, for the verifier and for constant folding.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "ir/program.h"
#include "ops/op.h"

namespace milrun::ops {

struct Evaluated {
  DType dtype;  ///< The type that the op gives. The constant may be stored in a wider one.
  ConstantPtr constant;
};

/// Runs an op whose operands are all constants. It returns nothing if the results would exceed `max_elements`.
std::vector<Evaluated> evaluate(const ir::Op& op, const ir::Function& function,
                                int64_t max_elements = std::numeric_limits<int64_t>::max());

/// Runs an op whose operands in `table` are constants or have elements, given the types that `infer` returned.
Constants evaluate(const Binding& binding, std::span<const Operand> table, const Types& types);

}  // namespace milrun::ops
