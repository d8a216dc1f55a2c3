// The rows of a JSONL list, as cells.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "cli/batch/item_list.h"
#include "tasks/json_view.h"

namespace milrun::cli {

tasks::JsonDocument parse_json_rows(std::string_view text);

/// Each name that a row has for the first time makes a new column.
class JsonColumns {
 public:
  /// A row that is only a string goes in `usual_name`.
  JsonColumns(std::vector<std::string>& names, std::string usual_name)
      : names_(names), usual_name_(std::move(usual_name)) {}

  /// Numbers keep their digits, since an id may be longer than any number type.
  void read(tasks::JsonView row, std::vector<Cell>& cells);

 private:
  std::vector<std::string>& names_;
  std::string usual_name_;
  std::unordered_map<std::string, size_t> indices_;
};

}  // namespace milrun::cli
