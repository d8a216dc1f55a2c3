// The verifier. It runs each op's shape rule against the declared types, so that the passes can trust them.
#pragma once

#include <string_view>

#include "ir/program.h"

namespace milrun::passes {

/// Checks every op's operands and results, and changes nothing. Sizes that depend on a flexible input are checked on
/// each call instead.
void verify(const ir::Function& function, std::string_view source);

/// Throws an error that lists all the ops that milrun lacks, if there are any.
void check_ops_exist(const ir::Function& function, std::string_view source);

}  // namespace milrun::passes
