#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace milrun::test {

/// A line for each feature and each op, with all their names, types and constants.
std::vector<std::string> listing(const ir::Function& function);

}  // namespace milrun::test
