#pragma once

#include <string>

#include "ir/program.h"

namespace milrun::ops {

/// The name of the form that a `constexpr_*` op decodes, such as "4-bit palette"; empty for any other op.
std::string storage_form(const ir::Op& op, const ir::Function& function);

}  // namespace milrun::ops
