#include "cli/batch/json_rows.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::cli {
namespace {

using tasks::JsonView;
using Kind = JsonView::Kind;

constexpr int kMaxDepth = 100;

std::string in_quotes(std::string_view text) { return nlohmann::json(text).dump(); }

std::string json_text(JsonView value, int depth) {
  if (depth > kMaxDepth) fail_input("it is nested more than {} deep", kMaxDepth);
  if (value.is_null()) return "null";
  if (value.kind() == Kind::kBool) return value.flag_or(false) ? "true" : "false";
  if (value.kind() == Kind::kNumber) return std::string(value.digits());
  if (value.kind() == Kind::kString) return in_quotes(value.text());
  const bool is_object = value.kind() == Kind::kObject;
  std::string text;
  for (const JsonView& child : is_object ? value.members() : value.elements()) {
    if (!text.empty()) text += ',';
    if (is_object) text += in_quotes(child.key()) + ':';
    text += json_text(child, depth + 1);
  }
  return is_object ? '{' + text + '}' : '[' + text + ']';
}

}  // namespace

tasks::JsonDocument parse_json_rows(std::string_view text) {
  if (tasks::valid_utf8_length(text) < text.size())
    fail_input("it is not valid UTF-8; name the file's encoding with --encoding");
  return tasks::JsonDocument(text);
}

void JsonColumns::read(JsonView row, std::vector<Cell>& cells) {
  const auto add = [&](const std::string& name, JsonView value) {
    const bool is_string = value.kind() == Kind::kString;
    Cell cell{is_string ? std::string(value.text()) : json_text(value, 1), !is_string};
    const auto [entry, is_new] = indices_.try_emplace(name, names_.size());
    if (is_new) names_.push_back(name);
    cells.resize(names_.size(), Cell{.is_json = true});
    cells[entry->second] = std::move(cell);
  };
  if (row.kind() == Kind::kString) return add(usual_name_, row);
  if (row.kind() != Kind::kObject) fail_input("it is {}, not an object or a string", json_text(row, 0).substr(0, 40));
  for (const JsonView& member : row.members()) add(std::string(member.key()), member);
}

}  // namespace milrun::cli
