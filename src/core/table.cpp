#include "core/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace milrun {

std::vector<std::string> format_table(const std::vector<std::vector<std::string>>& rows, int indent) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may be long without pushing the other rows' cells apart.
    for (size_t column = 0; column + 1 < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::vector<std::string> lines;
  for (const std::vector<std::string>& row : rows) {
    std::string line(indent, ' ');
    for (size_t column = 0; column < row.size(); ++column) line += fmt::format("{:{}}  ", row[column], widths[column]);
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

}  // namespace milrun
