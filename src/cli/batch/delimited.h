// CSV and TSV.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace milrun::cli {

struct DelimitedRow {
  int line = 0;  ///< Where it starts, from 1.
  std::vector<std::string> cells;
  /// A cell starts with a quote that does not enclose it. The cell is then read as it stands.
  bool has_stray_quote = false;
};

class DelimitedReader {
 public:
  /// With '\n' as the delimiter, each row is one cell.
  DelimitedReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  /// The next row that is not blank. Cells lose the spaces around them, unless those are within quotes.
  std::optional<DelimitedRow> next();

  void set_delimiter(char delimiter) { delimiter_ = delimiter; }

 private:
  std::optional<std::string> take_quoted_cell();
  std::string take_cell(DelimitedRow& row);

  std::string_view rest_;
  char delimiter_;
  int line_ = 1;
};

/// Text as a cell that a spreadsheet never runs as a formula. It is in quotes if it could be taken for anything else.
std::string text_cell(std::string_view text);

}  // namespace milrun::cli
