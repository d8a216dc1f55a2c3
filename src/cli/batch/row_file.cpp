#include "cli/batch/row_file.h"

#include <algorithm>

#include "cli/outputs/print.h"
#include "core/ascii.h"
#include "core/error.h"
#include "tasks/common/digest.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

// Without it, Excel reads a table in a legacy code page.
constexpr std::string_view kByteOrderMark = "\uFEFF";
// The key in the journal of a row that failed.
constexpr const char* kUnfinished = "failed";

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

Job with_model_version(Job job) {
  job.model.version = finish_noting_model_files();
  return job;
}

}  // namespace

void protect_input(const BatchArguments& arguments, const std::string& input) {
  std::error_code error;
  if (fs::equivalent(arguments.output, input, error) && fs::is_regular_file(arguments.output, error))
    fail_input("the output {} would replace the input", arguments.output);
}

void choose_row_output(BatchArguments& arguments, const std::string& default_format) {
  std::string& output = arguments.output;
  if (output == "-" || output == "/dev/stdout") output.clear();
  protect_input(arguments, arguments.list.path);
  protect_input(arguments, "/dev/stdin");
  for (const std::string& argument : arguments.items) protect_input(arguments, argument);
  if (std::error_code error; output.ends_with('/') || fs::is_directory(output, error))
    fail_input("{} is a folder; --output takes a file, such as results.csv", output);
  if (!arguments.format.empty()) return;
  const std::string extension = lower_case(fs::path(output).extension().string());
  if (extension == ".csv" || extension == ".tsv") {
    arguments.format = extension.substr(1);
  } else if (extension == ".jsonl" || extension == ".ndjson") {
    arguments.format = "jsonl";
  } else if (extension.empty() || extension == ".txt") {
    arguments.format = extension.empty() ? default_format : "text";
  } else {
    fail_input("cannot tell the format of {}; end its name in .txt, .jsonl, .csv or .tsv, or add --format", output);
  }
}

std::string source_name(const ListOptions& list, std::vector<std::string> files) {
  if (!list.path.empty()) files = {list.path};
  // Texts from arguments or a pipe have no name, so only the very same ones are the same source.
  const auto is_pipe = [](const std::string& name) {
    std::error_code error;
    return name == "-" || name == "/dev/stdin" || name.starts_with("/dev/fd/") || fs::is_other(name, error);
  };
  if (files.empty() || std::ranges::any_of(files, is_pipe)) return "";
  for (std::string& name : files) name = absolute_path(name);
  for (const std::string& column : list.columns) files.push_back("column " + column);
  return joint_name(files);
}

std::string digest_of(const std::vector<std::string>& parts) {
  tasks::Digest digest;
  for (const std::string& part : parts) digest.add_part(part);
  return digest.finish().substr(0, 32);
}

void note_skipped(size_t skipped, size_t item_count) {
  if (skipped == 0) return;
  print_message("note",
                fmt::format("skipped {} of {} items as finished; --overwrite does them again", skipped, item_count));
}

RowFile::RowFile(const BatchArguments& arguments, Job job, const std::string& layout)
    : output_(arguments.output),
      outputs_(with_model_version(std::move(job)), arguments.overwrite),
      old_(outputs_.examine(output_)),
      is_for_spreadsheets_(arguments.format == "csv" || arguments.format == "tsv"),
      format_(arguments.format),
      compared_array_(format_) {
  if (old_.standing == Standing::kFinished) return;
  if (old_.standing == Standing::kOtherJob || old_.standing == Standing::kEdited) fail_input("{}", old_.objection);
  if (old_.standing == Standing::kInDoubt) {
    in_doubt_.open(output_, std::ios::binary);
    if (!goes_on_with(kByteOrderMark)) in_doubt_ = std::ifstream(output_, std::ios::binary);
  }
  journal_ = std::make_unique<Journal>(output_, arguments.overwrite);
  const Job& own = outputs_.job();
  header_key_ = digest_of({own.command, own.options, own.model.version, arguments.format, layout});
}

bool RowFile::goes_on_with(std::string_view piece) {
  std::string found(piece.size(), '\0');
  return in_doubt_.read(found.data(), std::ssize(found)) && found == piece;
}

std::optional<std::string> RowFile::earlier_piece(const std::string& key) const {
  const std::optional<Journal::Position> position = journal_->find(key);
  return position ? std::optional(journal_->value_at(*position)) : std::nullopt;
}

void RowFile::add(const std::string& key, const std::string& piece) {
  if (old_.standing == Standing::kInDoubt && !goes_on_with(compared_array_.join(piece))) {
    journal_->undo();
    fail_input("{}", old_.objection);
  }
  needs_byte_order_mark_ = needs_byte_order_mark_ || (is_for_spreadsheets_ && !is_ascii(piece));
  const std::optional<Journal::Position> earlier = key == kUnfinished ? std::nullopt : journal_->find(key);
  pieces_.push_back(earlier ? *earlier : journal_->add(key, piece));
}

void RowFile::add_unfinished(const std::string& piece) { add(pieces_.empty() ? header_key_ : kUnfinished, piece); }

void RowFile::finish(const Failures& failures, size_t item_count) {
  if (!pieces_.empty() && (failures.count == 0 || !compared_array_.joins())) {
    const auto produce = [&](StagedFiles::Sink sink) {
      if (needs_byte_order_mark_) sink(kByteOrderMark);
      ArrayJoiner array(format_);
      for (const Journal::Position piece : pieces_) sink(array.join(journal_->value_at(piece)));
      sink(array.end());
    };
    StagedFiles files;
    outputs_.stage(files, output_, produce, failures.count == 0);
    files.commit();
  }
  report_failures(failures, item_count);
  journal_->discard();
}

}  // namespace milrun::cli
