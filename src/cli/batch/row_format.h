// Results as lines of text, JSONL, CSV or TSV. Each function returns whole lines. Text has no column that names the
// item, so it keeps the blank lines of a plain list, and each result stays on the line of its item.
#pragma once

#include <string>
#include <vector>

#include "cli/batch/batch.h"

namespace milrun::cli {

class RowFormat {
 public:
  /// `format` is "text", "jsonl", "csv" or "tsv". `columns` are those of the input.
  RowFormat(std::string format, std::vector<std::string> columns)
      : format_(std::move(format)), columns_(std::move(columns)) {}

  bool has_header() const { return format_ == "csv" || format_ == "tsv"; }

  /// For rows that have these fields. Empty for text and JSONL.
  std::string header(const std::vector<Field>& fields) const;
  std::string row(const Item& item, const RowResult& result) const;
  /// Keeps the place of an item that has no result.
  std::string failed_row(const Item& item, const std::string& failure, const std::string& header) const;

 private:
  char delimiter() const { return format_ == "csv" ? ',' : '\t'; }
  std::string line_of(const std::vector<std::string>& cells) const;
  std::string json_row(const Item& item, const std::vector<Field>& fields) const;

  std::string format_;
  std::vector<std::string> columns_;
};

}  // namespace milrun::cli
