#include <fmt/ranges.h>

#include <stdexcept>

#include "cli/lists/delimited.h"
#include "cli/lists/item_list.h"
#include "fuzz/outcome.h"
#include "fuzz/targets.h"

namespace milrun::fuzz {
namespace {

/// A text must come back from the cell that is written for it, but for the mark that defuses a formula.
void check_cell(const std::string& text) {
  const std::string line = "a," + cli::text_cell(text) + ",b\n";
  const std::vector<std::string> cells = cli::DelimitedReader(line, ',').next().value().cells;
  if (cells.size() != 3 || (cells[1] != text && cells[1] != "'" + text)) throw std::logic_error("a cell has changed");
}

std::string describe_items(const cli::ListOptions& options) {
  std::string text;
  const cli::ItemList list = cli::read_list(options, {{"text|query|prompt", "text_pair|passage"}},
                                            [&](const std::string& note) { text += note + "; "; });
  size_t count = 0;
  for (const cli::ItemReader next = list.read(); const std::optional<cli::Item> item = next(); ++count) {
    if (item->cells.size() != list.columns.size()) throw std::logic_error("a row does not fit the columns");
    check_cell(item->values.at(0));
    text += fmt::format("[{}] {}; ", fmt::join(item->values, "|"), item->problem);
  }
  if (count != list.size) throw std::logic_error("two passes give different numbers of items");
  return text;
}

}  // namespace

std::string read_items(const Files& files, Folder& folder) {
  const std::string path = folder.fill(files) / files[0].name;
  std::string outcome;
  for (const cli::ListOptions& options : {cli::ListOptions{.path = path},
                                          {.path = path, .has_header = false},
                                          {.path = path, .encoding = "windows-1252", .columns = {"2"}}}) {
    outcome += outcome_of("items", [&] { return describe_items(options); });
  }
  return outcome;
}

}  // namespace milrun::fuzz
