#include "cli/batch/row_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "cli/lists/delimited.h"
#include "core/json.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::cli {
namespace {

using tasks::to_valid_utf8;

void write_value(const std::string& text, JsonWriter& json) { json.value(to_valid_utf8(text)); }

void write_value(std::int64_t number, JsonWriter& json) { json.value(number); }

/// It gets the digits of a float, as in CSV. JsonWriter would give it those of a double.
void write_value(float number, JsonWriter& json) { json.raw(std::isfinite(number) ? fmt::to_string(number) : "null"); }

void write_value(const std::vector<float>& numbers, JsonWriter& json) {
  json.array(numbers, [&](float number) { write_value(number, json); });
}

void write_value(const NamedNumbers& numbers, JsonWriter& json) {
  json.object([&] {
    for (const auto& [name, number] : numbers) write_value(number, json.key(to_valid_utf8(name)));
  });
}

void write_value(const Written& written, JsonWriter& json) { json.raw(written.text); }

/// Calls `add(name, cell)` for each column that the field fills.
template <class Add>
void spread(const Field& field, const Add& add) {
  if (const auto* text = std::get_if<std::string>(&field.value)) add(field.name, text_cell(to_valid_utf8(*text)));
  if (const auto* number = std::get_if<std::int64_t>(&field.value)) add(field.name, fmt::to_string(*number));
  if (const auto* number = std::get_if<float>(&field.value)) add(field.name, fmt::to_string(*number));
  if (const auto* numbers = std::get_if<std::vector<float>>(&field.value)) {
    for (size_t i = 0; i < numbers->size(); ++i)
      add(fmt::format("{}.{}", field.name, i), fmt::to_string((*numbers)[i]));
  }
  if (const auto* written = std::get_if<Written>(&field.value)) add(field.name, written->text);
  if (const auto* numbers = std::get_if<NamedNumbers>(&field.value)) {
    for (const auto& [name, number] : *numbers) add(fmt::format("{}.{}", field.name, name), fmt::to_string(number));
  }
}

/// Prefixes each input column that has the name of a result, so that a known "label" stays beside the predicted one.
std::vector<std::string> renamed(std::vector<std::string> columns, const std::vector<Field>& fields) {
  // After this many prefixes, a column gets its number. Otherwise many columns of one name would grow without bound.
  constexpr int kMostPrefixes = 4;
  std::set<std::string> taken;
  for (size_t i = 0; i < columns.size(); ++i) {
    std::string& column = columns[i];
    const auto is_its_own = [&](const Field& field) {
      return column == field.name || (column.starts_with(field.name) && column[field.name.size()] == '.');
    };
    if (std::ranges::none_of(fields, is_its_own)) continue;
    if (taken.empty()) taken.insert(columns.begin(), columns.end());
    for (int prefixes = 0; std::ranges::any_of(fields, is_its_own) || !taken.insert(column).second; ++prefixes)
      column.insert(0, prefixes < kMostPrefixes ? "input_" : fmt::format("input{}_", i + 1));
  }
  return columns;
}

bool is_of_number(char c) { return (c >= '0' && c <= '9') || c == '.' || c == '-' || c == '+' || c == 'e' || c == 'E'; }

}  // namespace

std::string copied_cell(const Cell& cell) {
  const bool is_number = cell.is_json && std::ranges::all_of(cell.text, is_of_number);
  return is_number ? cell.text : text_cell(to_valid_utf8(cell.text));
}

std::vector<std::string> RowFormat::cells_of(const Item& item) const {
  std::vector<std::string> cells(item.cells.size());
  std::ranges::transform(item.cells, cells.begin(), copy_);
  return cells;
}

std::string RowFormat::line_of(const std::vector<std::string>& cells) const {
  return fmt::format("{}\n", fmt::join(cells, std::string(1, delimiter())));
}

std::string RowFormat::json_row(const Item& item, const std::vector<Field>& fields) const {
  const std::vector<std::string> names = renamed(columns_, fields);
  JsonWriter json;
  json.begin_object();
  for (size_t i = 0; i < names.size(); ++i) {
    const Cell& cell = item.cells[i];
    if (cell.is_json && cell.text.empty()) continue;
    json.key(to_valid_utf8(names[i]));
    cell.is_json ? json.raw(cell.text) : json.value(to_valid_utf8(cell.text));
  }
  for (const Field& field : fields)
    std::visit([&](const auto& value) { write_value(value, json.key(field.name)); }, field.value);
  return std::move(json.end_object()).text() + '\n';
}

std::string RowFormat::header(const std::vector<Field>& fields) const {
  if (!has_header()) return "";
  std::vector<std::string> names = renamed(columns_, fields);
  for (const Field& field : fields) {
    if (const auto* written = std::get_if<Written>(&field.value); written != nullptr && !written->parts.empty()) {
      for (const std::string& part : written->parts) names.push_back(fmt::format("{}.{}", field.name, part));
    } else {
      spread(field, [&](const std::string& name, auto&&) { names.push_back(name); });
    }
  }
  for (std::string& name : names) name = text_cell(to_valid_utf8(name));
  return line_of(names);
}

std::string RowFormat::row(const Item& item, const RowResult& result) const {
  if (format_ == "jsonl") return json_row(item, result.fields);
  if (format_ == "coco") return result.text;
  if (!has_header()) {
    std::string line(item.blank_lines, '\n');
    for (const char c : result.text) line += c == '\n' ? "\\n" : c == '\r' ? "\\r" : std::string(1, c);
    return line + '\n';
  }
  std::string lines;
  for (const std::vector<Field>& fields : result.lines.empty() ? std::span(&result.fields, 1) : result.lines) {
    std::vector<std::string> cells = cells_of(item);
    for (const Field& field : fields) spread(field, [&](auto&&, const std::string& cell) { cells.push_back(cell); });
    lines += line_of(cells);
  }
  return lines;
}

std::string RowFormat::failed_row(const Item& item, const std::string& failure, const std::string& header) const {
  if (format_ == "jsonl") return json_row(item, {{"error", failure}});
  if (format_ == "coco") return "";
  if (!has_header()) return std::string(item.blank_lines + 1, '\n');
  std::vector<std::string> cells = cells_of(item);
  if (const std::optional<DelimitedRow> names = DelimitedReader(header, delimiter()).next())
    cells.resize(names->cells.size());
  return line_of(cells);
}

}  // namespace milrun::cli
