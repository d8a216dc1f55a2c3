// Changes to a program that need to know MIL.
#pragma once

#include <string>
#include <string_view>

#include "fuzz/engine/random.h"

namespace milrun::fuzz {

/// The program with one more op, which reads its values and gives a new output.
std::string with_statement(std::string_view program, std::string_view statement, Random& random);

/// The program with one operand or result that names another value.
std::string rewired(std::string_view program, Random& random);

/// Most changes contradict a declared type, and would end at the verifier. This declares what the error in `outcome`
/// says that the op gives. Empty if the error is of another kind.
std::string repaired(std::string_view program, std::string_view outcome, Random& random);

}  // namespace milrun::fuzz
