// Lists of items: plain lines, CSV, TSV and JSONL.
#include <algorithm>
#include <charconv>
#include <optional>

#include "cli/batch/delimited.h"
#include "cli/batch/item_list.h"
#include "cli/batch/json_rows.h"
#include "cli/batch/text_file.h"
#include "cli/print.h"
#include "core/ascii.h"
#include "core/buffer.h"
#include "core/error.h"
#include "core/place.h"

namespace milrun::cli {
namespace {

using Names = std::vector<std::string>;
using Indices = std::vector<size_t>;

struct Source {
  std::string name;
  std::string text;
  const ListOptions& options;
  const WantedColumns& wanted;

  std::string place(int line) const { return fmt::format("{}, line {}", name, line); }
};

template <class Visit>
void for_each_line(std::string_view text, const Visit& visit) {
  for (int number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    if (const std::string_view line = trimmed(text.substr(0, end)); !line.empty()) visit(number, line);
    text.remove_prefix(end);
  }
}

std::optional<size_t> find_name(const Names& header, const std::string& name) {
  auto found = std::ranges::find(header, name);
  if (found == header.end()) found = std::ranges::find(header, lower_case(name), lower_case);
  return found == header.end() ? std::nullopt : std::optional<size_t>(found - header.begin());
}

std::optional<size_t> find_given_column(const Names& header, const std::string& column) {
  if (const std::optional<size_t> index = find_name(header, column)) return index;
  size_t number = 0;
  const char* end = column.data() + column.size();
  if (std::from_chars(column.data(), end, number).ptr != end || number < 1 || number > header.size()) return {};
  return number - 1;
}

std::optional<size_t> find_usual_column(const Names& header, const std::string& names) {
  for (size_t begin = 0, end = 0; begin < names.size(); begin = end + 1) {
    end = std::min(names.find('|', begin), names.size());
    if (const std::optional<size_t> index = find_name(header, names.substr(begin, end - begin))) return index;
  }
  return std::nullopt;
}

/// Empty if a column that is needed is missing.
Indices choose_columns(const Names& header, const Source& source) {
  const Names& given = source.options.columns;
  Indices chosen;
  for (size_t i = 0; i < (given.empty() ? source.wanted.names : given).size(); ++i) {
    const std::optional<size_t> index =
        given.empty() ? find_usual_column(header, source.wanted.names[i]) : find_given_column(header, given[i]);
    if (!index) break;
    chosen.push_back(*index);
  }
  return chosen.size() < std::max(given.size(), source.wanted.required) ? Indices() : chosen;
}

[[noreturn]] void fail_for_columns(const Source& source, const Names& header, std::string_view other_fix) {
  Names needed = source.options.columns;
  for (size_t i = needed.size(); i < source.wanted.required; ++i) needed.push_back(source.wanted.first_name(i));
  fail_input("{}: expected {} {}, but found {}; choose with --column{}", source.name,
             needed.size() == 1 ? "the column" : "the columns", quoted_list(needed), quoted_list(header), other_fix);
}

/// Each row gets a cell for each column, however few it fills.
void check_size(const Source& source, const ItemList& list) {
  at_place(source.name, [&] { check_allocation(list.items.size() * list.columns.size() * sizeof(Cell)); });
}

void take_values(const Indices& chosen, ItemList& list) {
  for (Item& item : list.items) {
    item.cells.resize(list.columns.size(), Cell{.is_json = true});
    for (const size_t column : chosen) {
      const Cell& cell = item.cells[column];
      item.values.push_back(cell.text);
      if (!item.problem.empty() || !cell.is_json) continue;
      item.problem = cell.text.empty()
                         ? fmt::format("it has no '{}'", list.columns[column])
                         : fmt::format("'{}' is {}, not a string", list.columns[column], cell.text.substr(0, 40));
    }
  }
}

ItemList read_lines(const Source& source) {
  if (!source.options.columns.empty() || source.wanted.required > 1) {
    fail_input("{} is read as plain lines, which have no columns; add --input-format csv, tsv or jsonl", source.name);
  }
  ItemList list{.columns = {source.wanted.first_name(0)}};
  for_each_line(source.text, [&](int number, std::string_view line) {
    list.items.push_back({.place = source.place(number), .cells = {{std::string(line)}}});
  });
  take_values({0}, list);
  return list;
}

/// One value on each line, or one array of them all.
ItemList read_jsonl(const Source& source) {
  ItemList list;
  JsonColumns columns(list.columns, source.wanted.first_name(0));
  const auto add = [&](std::string place, const auto& read_row) {
    Item& item = list.items.emplace_back(Item{.place = std::move(place)});
    try {
      read_row(item.cells);
    } catch (const Error& error) {
      item.problem = error.what();
    }
    check_size(source, list);
  };
  if (trimmed(source.text).starts_with('[')) {
    const tasks::JsonDocument rows = at_place(source.name, [&] { return parse_json_rows(source.text); });
    for (const tasks::JsonView& row : rows.root().elements()) {
      add(fmt::format("{}, item {}", source.name, list.items.size() + 1),
          [&](auto& cells) { columns.read(row, cells); });
    }
  } else {
    for_each_line(source.text, [&](int number, std::string_view line) {
      add(source.place(number), [&](auto& cells) { columns.read(parse_json_rows(line).root(), cells); });
    });
  }
  if (list.items.empty()) return list;
  const Indices chosen = choose_columns(list.columns, source);
  if (chosen.empty() && !list.items[0].problem.empty())
    fail_input("{}: {}", list.items[0].place, list.items[0].problem);
  if (chosen.empty()) fail_for_columns(source, list.columns, "");
  take_values(chosen, list);
  return list;
}

struct Header {
  DelimitedReader body;
  char delimiter;
  DelimitedRow row;
  Indices chosen;
  int titles = 0;  ///< The rows above it.
};

std::ptrdiff_t count_filled(const DelimitedRow& row) {
  return std::ssize(row.cells) - std::ranges::count(row.cells, std::string());
}

/// The first row that names the columns, under one delimiter. Titles, which fill fewer cells, may stand above it.
Header find_header(const Source& source, char delimiter) {
  constexpr int kMaxTitleRows = 10;
  DelimitedReader reader(source.text, delimiter);
  Header first{reader, delimiter, DelimitedReader(reader).next().value_or(DelimitedRow())};
  if (!source.options.has_header) {
    Names& names = first.row.cells;
    for (size_t i = 0; i < names.size(); ++i) {
      const bool is_value = source.options.columns.empty() && i < source.wanted.names.size();
      names[i] = is_value ? source.wanted.first_name(i) : fmt::format("column{}", i + 1);
    }
    first.chosen = choose_columns(names, source);
    return first;
  }
  std::ptrdiff_t widest_title = 0;
  for (int i = 0; i <= kMaxTitleRows; ++i) {
    const std::optional<DelimitedRow> row = reader.next();
    if (!row) break;
    Indices chosen = choose_columns(row->cells, source);
    const std::ptrdiff_t filled = count_filled(*row);
    // Otherwise it is an item that happens to hold a word such as "text".
    const bool may_be_header = widest_title <= 1 || widest_title < filled;
    if (!chosen.empty() && may_be_header) return {reader, delimiter, *row, std::move(chosen), i};
    widest_title = std::max(widest_title, filled);
  }
  return first;
}

Header choose_header(const Source& source, std::string_view delimiters) {
  const auto merit = [](const Header& header) {
    return std::tuple(!header.chosen.empty(), -header.row.line, !header.row.has_stray_quote, header.row.cells.size());
  };
  std::vector<Header> headers;
  for (const char delimiter : delimiters) headers.push_back(find_header(source, delimiter));
  return *std::ranges::max_element(headers, {}, merit);
}

/// Only a table of several columns shows that the rows above its header are not its items.
void check_titles(const Source& source, Header header) {
  const std::string place = source.place(header.row.line);
  std::optional<DelimitedRow> row = header.body.next();
  bool is_table = row && count_filled(header.row) > 1;
  for (; is_table && row; row = header.body.next()) is_table = row->cells.size() > 1;
  if (!is_table) {
    fail_input(
        "{} could be the header or an item; add --no-header if all the rows are items, or else delete the rows "
        "above it",
        place);
  }
  print_message("note", fmt::format("{} is taken as the header, and the rows above it are left out; if they are "
                                    "items, add --no-header",
                                    place));
}

/// The delimiter that a first line such as "sep=;" names, or "". The line is left blank.
std::string take_named_delimiter(std::string& text) {
  constexpr std::string_view kKey = "sep=";
  if (!text.starts_with(kKey) || text.find('\n') != kKey.size() + 1) return "";
  std::string delimiter = text.substr(kKey.size(), 1);
  text.erase(0, kKey.size() + 1);
  return delimiter;
}

ItemList read_delimited(Source& source, bool is_tsv) {
  std::string delimiters = take_named_delimiter(source.text);
  if (trimmed(source.text).empty()) return {};
  // Without a header, nothing shows whether a semicolon or a tab is part of the text.
  if (delimiters.empty()) delimiters = source.options.has_header ? "\t,;|" : is_tsv ? "\t" : ",";
  Header header = choose_header(source, delimiters);
  if (header.chosen.empty()) fail_for_columns(source, header.row.cells, ", or add --no-header if there is no header");
  const auto is_named = [&](const std::string& column) { return find_name(header.row.cells, column).has_value(); };
  const Names& given = source.options.columns;
  if (header.titles > 0) {
    check_titles(source, header);
  } else if (source.options.has_header && !given.empty() && std::ranges::none_of(given, is_named)) {
    print_message("note", fmt::format("{} is taken as the header; if it is an item, add --no-header",
                                      source.place(header.row.line)));
  }
  ItemList list{.columns = header.row.cells};
  const bool is_one_column = source.options.has_header && list.columns.size() == 1;
  if (is_one_column) header.body.set_delimiter('\n');
  while (source.options.has_header && list.columns.size() > std::ranges::max(header.chosen) + 1 &&
         list.columns.back().empty()) {
    list.columns.pop_back();
  }
  while (std::optional<DelimitedRow> row = header.body.next()) {
    Item& item = list.items.emplace_back(Item{.place = source.place(row->line)});
    while (row->cells.size() > list.columns.size() && row->cells.back().empty()) row->cells.pop_back();
    // Many programs write TSV without any quoting.
    if (row->has_stray_quote && !is_tsv && (is_one_column || header.delimiter != '\t')) {
      item.problem = "a cell starts with a quote that does not close at its end; double the quotes inside a cell";
    } else if (row->cells.size() > list.columns.size()) {
      item.problem = fmt::format("it has {} cells, not {}; put quotes around a cell that holds '{}'", row->cells.size(),
                                 list.columns.size(), header.delimiter);
    }
    for (std::string& cell : row->cells) item.cells.push_back({std::move(cell)});
  }
  check_size(source, list);
  take_values(header.chosen, list);
  return list;
}

}  // namespace

ItemList read_list(const ListOptions& options, const WantedColumns& wanted) {
  const size_t given = options.columns.size();
  if (given > wanted.names.size()) fail_input("--column is given {} times; the most is {}", given, wanted.names.size());
  if (given > 0 && given < wanted.required) fail_input("--column must be given {} times", wanted.required);
  std::string format = options.format;
  if (format.empty()) format = lower_case(std::filesystem::path(options.path).extension().string()).erase(0, 1);
  Source source{shown_name(options.path), read_text_file(options.path, options.encoding), options, wanted};
  if (format == "csv" || format == "tsv" || format == "tab") return read_delimited(source, format != "csv");
  if (format == "jsonl" || format == "ndjson" || format == "json") return read_jsonl(source);
  return read_lines(source);
}

}  // namespace milrun::cli
