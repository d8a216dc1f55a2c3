// Finds the definition of an op of the IR, and answers questions about it.
#pragma once

#include <string_view>

#include "ir/program.h"
#include "ops/op.h"

namespace milrun::ops {

std::vector<const OpDef*> all_ops();

/// Null if milrun lacks the op.
const OpDef* find_op(std::string_view name);

/// Whether milrun lacks the op, or a file has named one that only milrun may make.
bool is_missing(const ir::Op& op);

/// Whether the op has any of these Traits. One that milrun lacks has none.
bool has_trait(const ir::Op& op, unsigned traits);
/// Whether that parameter of the op has any of these ParamFlags.
bool has_role(const ir::Op& op, std::string_view param, unsigned roles);
/// The first operand that has any of them, or kNoValue.
ir::ValueId operand_with_role(const ir::Op& op, unsigned roles);

/// Sorts an op's operands by parameter. It throws if one is unknown, missing or of the wrong kind.
Binding bind(const ir::Op& op, const ir::Function& function);

/// A value as an operand: with its declared type and its constant, if it has one, but without elements.
Operand operand_of(const ir::Value& value);

}  // namespace milrun::ops
