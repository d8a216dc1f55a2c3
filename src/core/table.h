#pragma once

#include <string>
#include <vector>

namespace milrun {

/// One line a row, with the columns lined up, each after `indent` spaces.
std::vector<std::string> format_table(const std::vector<std::vector<std::string>>& rows, int indent = 0);

}  // namespace milrun
