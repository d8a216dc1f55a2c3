// Runs single ops and their shape rules outside any plan: for the verifier, the builder and constant folding.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ir/program.h"
#include "ops/op.h"

namespace milrun::ops {

/// Runs an op's shape rule on the declared types of its operands, with `unknown_size` in place of each unknown size. It
/// gives nothing if a setting is not a constant, and throws if the operands are wrong.
std::optional<Types> infer_declared(const Binding& binding, const ir::Function& function, int64_t unknown_size);

/// Whether both are floats, both are integers, or they are the same.
bool is_same_sort(DType a, DType b);

/// Throws unless an op gives as many results as the program declares.
void check_result_count(size_t given, size_t declared);

/// Throws unless an op's result has the sort of element and the shape that the program declares for it.
void check_result(const TensorType& result, const ir::Value& declared);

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
