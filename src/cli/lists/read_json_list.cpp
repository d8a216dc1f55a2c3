// Lists in JSON: one value on each line, or one array of them all.
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "cli/lists/list_source.h"
#include "core/ascii.h"
#include "core/json.h"
#include "core/place.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::cli {
namespace {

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

JsonDocument parse(std::string_view text) {
  if (tasks::valid_utf8_length(text) < text.size())
    fail_input("it is not valid UTF-8; name the file's encoding with --encoding");
  return JsonDocument(text);
}

/// Takes the next element off what follows the "[" of a valid array. Empty after the last.
std::string_view take_element(std::string_view& rest) {
  size_t end = 0;
  bool is_in_string = false;
  for (std::int64_t depth = 0; end < rest.size(); ++end) {
    const char c = rest[end];
    if (c == '\\') ++end;
    if (c == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (depth == 0 && (c == ',' || c == ']')) break;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
  }
  const std::string_view element = trimmed(rest.substr(0, end));
  rest.remove_prefix(std::min(end + 1, rest.size()));
  return element;
}

/// Each name that a row has for the first time makes a new column.
class JsonRows {
 public:
  explicit JsonRows(const ListSource& source) : source_(source), lines_(*source.text) {
    const std::string_view text = trimmed(*source.text);
    if (!text.starts_with('[')) return;
    // The check builds nothing. Only the parser says where a fault is.
    if (!nlohmann::json::accept(text)) at_place(source.name, [&] { parse(*source.text); });
    elements_ = text.substr(1);
  }

  std::optional<Item> operator()() {
    const std::string_view row = elements_ ? take_element(*elements_) : lines_.next().value_or("");
    if (row.empty()) return std::nullopt;
    Item item{.place = elements_ ? fmt::format("{}, item {}", source_.name, ++count_) : source_.place(lines_.number())};
    try {
      read_cells(parse(row).root(), item.cells);
    } catch (const Error& error) {
      item.problem = error.what();
    }
    return item;
  }

  const Names& columns() const { return columns_; }
  bool follows_gap() const { return lines_.blanks_above() > 0; }

 private:
  /// Numbers keep their digits, since an id may be longer than any number type.
  void read_cells(JsonView row, std::vector<Cell>& cells) {
    const auto add = [&](const std::string& name, JsonView value) {
      const bool is_string = value.kind() == Kind::kString;
      Cell cell{is_string ? std::string(value.text()) : json_text(value, 1), !is_string};
      const auto [entry, is_new] = indices_.try_emplace(name, columns_.size());
      if (is_new) columns_.push_back(name);
      cells.resize(columns_.size(), Cell{.is_json = true});
      cells[entry->second] = std::move(cell);
    };
    if (row.kind() == Kind::kString) return add(source_.wanted.first_name(0), row);
    if (row.kind() != Kind::kObject) fail_input("it is {}, not an object or a string", json_text(row, 0).substr(0, 40));
    for (const JsonView& member : row.members()) add(std::string(member.key()), member);
  }

  ListSource source_;
  LineReader lines_;
  std::optional<std::string_view> elements_;
  size_t count_ = 0;
  Names columns_;
  std::unordered_map<std::string, size_t> indices_;
};

}  // namespace

ItemList read_json_list(const ListSource& source) {
  JsonRows rows(source);
  ItemList list{.start = rows};
  while (const std::optional<Item> item = rows()) {
    ++list.size;
    if (rows.follows_gap() && list.first_gap.empty()) list.first_gap = item->place;
    list.columns.insert(list.columns.end(), rows.columns().begin() + std::ssize(list.columns), rows.columns().end());
    check_cell_count(list, source);
  }
  if (list.size == 0) return list;
  const Indices chosen = choose_columns(list.columns, source);
  if (chosen.empty()) {
    if (const std::optional<Item> first = list.read()(); first && !first->problem.empty())
      fail_input("{}: {}", first->place, first->problem);
    fail_for_columns(list.columns, source, "");
  }
  check_choice(list.columns, chosen, source);
  take_values(chosen, list);
  return list;
}

}  // namespace milrun::cli
