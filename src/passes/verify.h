#pragma once

#include <string_view>

#include "ir/program.h"
#include "ops/op.h"

namespace milrun::passes {

/// Checks every op's operands and results, and turns the `constexpr_*` ops into constants in stored form. Sizes that
/// depend on a flexible input are checked on each call instead. The function's weights must be bound.
void verify(ir::Function& function, std::string_view source);

/// Throws an error that lists all the ops that milrun lacks, if there are any.
void check_ops_exist(const ir::Function& function, std::string_view source);

/// Throws unless an op's result has the kind of element and the shape that the program declares for it.
void check_result(const TensorType& result, const ir::Value& declared);

}  // namespace milrun::passes
