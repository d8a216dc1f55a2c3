#pragma once

#include <string_view>

#include "ir/program.h"
#include "ops/op.h"

namespace milrun::ops {

/// Null if milrun lacks the op.
const OpDef* find_op(std::string_view name);

/// Sorts an op's operands by parameter. It throws if one is unknown, missing or of the wrong kind.
Binding bind(const ir::Op& op, const ir::Function& function);

/// A value as an operand: with its declared type and its constant, if it has one, but without elements.
Operand operand_of(const ir::Value& value);

}  // namespace milrun::ops
