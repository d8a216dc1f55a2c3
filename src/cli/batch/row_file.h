// Where the rows of a batch go. Those for a file first go to a journal, each piece under a digest of the job and its
// items, so that a run that was killed or had failures can be resumed. The file itself is written from the journal once
// every item has been tried.
#pragma once

#include <deque>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/batch/batch.h"
#include "cli/batch/journal.h"
#include "cli/batch/row_format.h"
#include "cli/batch/runner.h"
#include "cli/outputs/marks.h"

namespace milrun::cli {

/// Clears the output if it is stdout, and takes the format from its name. Throws if it is a folder or an input.
void choose_row_output(BatchArguments& arguments, const std::string& default_format);
/// Throws if writing the output would destroy this input.
void protect_input(const BatchArguments& arguments, const std::string& input);

/// The name of the batch's source, which is a list or else `files`. Empty if any of it comes from a pipe.
std::string source_name(const ListOptions& list, std::vector<std::string> files = {});

std::string digest_of(const std::vector<std::string>& parts);

/// Prints nothing if none was skipped.
void note_skipped(size_t skipped, size_t item_count);

class RowFile {
 public:
  /// `job` has its source. `layout` is whatever else shapes every row. It throws if what is there must be kept.
  RowFile(const BatchArguments& arguments, Job job, const std::string& layout);

  /// If so, there is nothing more to do.
  bool is_finished() const { return !journal_; }

  /// The key of the piece for items that have this digest.
  std::string key_for(const std::string& items) const { return digest_of({header_key_, items}); }
  /// What an earlier run left. Any thread may ask.
  std::optional<std::string> earlier_piece(const std::string& key) const;
  std::optional<std::string> earlier_header() const { return earlier_piece(header_key_); }

  void add(const std::string& key, const std::string& piece);
  /// For the header, which comes first, and then for rows that the next run must make again.
  void add_unfinished(const std::string& piece);

  /// Writes the file, unless no piece was added, and then throws if there were failures. A JSON array has no
  /// place to show a failure, so it is written only if there is none.
  void finish(const Failures& failures, size_t item_count);

 private:
  /// Whether this is the next part of the file that is in doubt.
  bool goes_on_with(std::string_view piece);

  std::filesystem::path output_;
  JobOutputs outputs_;
  ExistingOutput old_;
  bool is_for_spreadsheets_;
  std::string format_;
  ArrayJoiner compared_array_;  ///< For the file that is in doubt.
  std::string header_key_;
  std::unique_ptr<Journal> journal_;
  /// A file that is in doubt may be replaced only by the same bytes. Comparing each piece as it comes refuses the run
  /// at the first difference, and not after hours of work.
  std::ifstream in_doubt_;
  /// The journal holds every piece of the output, so memory needs only where each is.
  std::deque<Journal::Position> pieces_;
  bool needs_byte_order_mark_ = false;
};

}  // namespace milrun::cli
