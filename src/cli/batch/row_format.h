// Results as lines of text, JSONL, CSV or TSV. Each function returns whole lines. Text has no column that names the
// item, so it keeps the blank lines of a plain list, and each result stays on the line of its item.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/batch/batch.h"

namespace milrun::cli {

/// A cell of a list, as CSV has it: a number of JSON is bare, and all else is text.
std::string copied_cell(const Cell& cell);

class RowFormat {
 public:
  using CopyCell = std::string (*)(const Cell&);

  /// `format` is "text", "jsonl", "csv", "tsv" or "coco". `columns` are those of the input.
  RowFormat(std::string format, std::vector<std::string> columns, CopyCell copy = copied_cell)
      : format_(std::move(format)), columns_(std::move(columns)), copy_(copy) {}

  bool has_header() const { return format_ == "csv" || format_ == "tsv"; }

  /// For rows that have these fields. Empty for text and JSONL.
  std::string header(const std::vector<Field>& fields) const;
  std::string header(const RowResult& result) const {
    return header(result.lines.empty() ? result.fields : result.lines[0]);
  }
  std::string row(const Item& item, const RowResult& result) const;
  /// The row of an item that failed, so that the output still has a row for each item.
  std::string failed_row(const Item& item, const std::string& failure, const std::string& header) const;

 private:
  char delimiter() const { return format_ == "csv" ? ',' : '\t'; }
  std::vector<std::string> cells_of(const Item& item) const;
  std::string line_of(const std::vector<std::string>& cells) const;
  std::string json_row(const Item& item, const std::vector<Field>& fields) const;

  std::string format_;
  std::vector<std::string> columns_;
  CopyCell copy_;
};

/// Makes one JSON array of the pieces of the format "coco". Other formats pass unchanged.
class ArrayJoiner {
 public:
  explicit ArrayJoiner(std::string_view format) : joins_(format == "coco") {}

  bool joins() const { return joins_; }
  std::string join(std::string piece) {
    if (joins_ && !piece.empty() && !std::exchange(has_elements_, true)) piece[0] = '[';
    return piece;
  }
  std::string end() const { return !joins_ ? "" : has_elements_ ? "\n]\n" : "[]\n"; }

 private:
  bool joins_;
  bool has_elements_ = false;
};

/// Makes the pieces of the output from the outcomes of the items, which come in order. The header is known only from a
/// result, so rows that fail before the first one wait for it.
class RowWriter {
 public:
  using Write = std::function<void(const std::string&)>;

  RowWriter(const ItemList& list, const RowFormat& format, Write write)
      : list_(list), format_(format), write_(std::move(write)) {}

  void add_failure(const Item& item, const std::string& failure) {
    header_ ? write_(format_.failed_row(item, failure, *header_)) : early_failures_.push_back(failure);
  }

  /// Call it before writing a result.
  void start(const std::string& header) {
    if (header_) return;
    write_(header_.emplace(header));
    const ItemReader next = list_.read();
    for (const std::string& failure : std::exchange(early_failures_, {})) add_failure(next().value(), failure);
  }

  bool has_started() const { return header_.has_value(); }

 private:
  const ItemList& list_;
  const RowFormat& format_;
  Write write_;
  std::optional<std::string> header_;
  std::vector<std::string> early_failures_;
};

}  // namespace milrun::cli
