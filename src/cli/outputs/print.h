// Results go to stdout, and messages to stderr. Text from a model file never reaches a terminal as control characters.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tasks/common/progress.h"

namespace milrun::cli {

using tasks::print_message;

void print_line(std::string_view line);

/// Rows with their columns lined up, each after `indent` spaces.
void print_table(const std::vector<std::vector<std::string>>& rows, int indent = 0);

/// For text that has its control characters escaped already.
void print_json(std::string_view json);

/// Writes the text at once. On a terminal, control characters other than tabs and line ends are escaped.
void print_results(std::string_view text);

/// Throws if the results could not be written.
void finish_printing();

}  // namespace milrun::cli
