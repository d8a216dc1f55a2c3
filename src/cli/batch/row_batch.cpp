// A batch that gives one row for each item. Rows for stdout are printed as they come. Rows for a file first go to a
// journal, each under a digest of the job and the item, so that a run that was killed or had failures can be resumed.
// The file itself is written from the journal once every item has been tried.
#include <algorithm>
#include <atomic>
#include <deque>
#include <fstream>
#include <mutex>
#include <random>

#include "cli/batch/batch.h"
#include "cli/batch/journal.h"
#include "cli/batch/row_format.h"
#include "cli/batch/runner.h"
#include "cli/outputs/job.h"
#include "cli/outputs/marks.h"
#include "cli/outputs/print.h"
#include "core/ascii.h"
#include "core/error.h"
#include "core/file_version.h"
#include "tasks/common/digest.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  std::error_code error;
  for (fs::path above = absolute_path(file); above.has_relative_path();) {
    above = above.parent_path();
    if (fs::equivalent(above, folder, error)) return true;
  }
  return false;
}

// Without it, Excel reads a table in a legacy code page.
constexpr std::string_view kByteOrderMark = "\uFEFF";
// The key in the journal of a row that failed.
constexpr const char* kUnfinished = "failed";

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

std::string digest_of(const std::vector<std::string>& parts) {
  tasks::Digest digest;
  for (const std::string& part : parts) digest.add_part(part);
  return digest.finish().substr(0, 32);
}

/// Whether the pieces that are given in turn are the start of a file, after any byte order mark.
class PrefixCheck {
 public:
  explicit PrefixCheck(const fs::path& path) : file_(path, std::ios::binary) {
    if (!goes_on_with(kByteOrderMark)) file_ = std::ifstream(path, std::ios::binary);
  }

  bool goes_on_with(std::string_view piece) {
    std::string found(piece.size(), '\0');
    return file_.read(found.data(), std::ssize(found)) && found == piece;
  }

 private:
  std::ifstream file_;
};

}  // namespace

RowBatch::RowBatch(BatchArguments arguments, const std::vector<std::string>& columns, size_t required)
    : arguments_(std::move(arguments)), list_(find_texts(arguments_.items, arguments_.list, {columns, required})) {
  if (lower_case(fs::path(arguments_.output).extension().string()) == ".txt" &&
      is_inside(arguments_.output, arguments_.list.path))
    fail_input("the output {} would be one of the texts in {}", arguments_.output, arguments_.list.path);
  choose_format();
}

RowBatch RowBatch::of_files(BatchArguments arguments, const std::vector<std::string>& extensions) {
  RowBatch batch;
  batch.list_ = find_files(arguments.items, arguments.list, extensions);
  batch.arguments_ = std::move(arguments);
  batch.items_are_files_ = true;
  batch.choose_format();
  return batch;
}

void RowBatch::choose_format() {
  std::string& output = arguments_.output;
  if (output == "-" || output == "/dev/stdout") output.clear();
  std::error_code error;
  const auto protect = [&](const std::string& input) {
    if (fs::equivalent(output, input, error)) fail_input("the output {} would replace the input", output);
  };
  if (fs::is_regular_file(output, error)) {
    protect(arguments_.list.path);
    protect("/dev/stdin");
    for (const std::string& argument : arguments_.items) protect(argument);
    if (items_are_files_) {
      for (const ItemReader next = list_.read(); const std::optional<Item> item = next();) protect(item->values[0]);
    }
  }
  if (output.ends_with('/') || fs::is_directory(output, error))
    fail_input("{} is a folder; --output takes a file, such as results.csv", output);
  if (!arguments_.format.empty()) return;
  const std::string extension = lower_case(fs::path(output).extension().string());
  if (extension == ".csv" || extension == ".tsv") {
    arguments_.format = extension.substr(1);
  } else if (extension == ".jsonl" || extension == ".ndjson") {
    arguments_.format = "jsonl";
  } else if (extension.empty() || extension == ".txt") {
    arguments_.format = "text";
  } else {
    fail_input("cannot tell the format of {}; end its name in .txt, .jsonl, .csv or .tsv, or add --format", output);
  }
}

bool RowBatch::prints_text() const { return arguments_.output.empty() && arguments_.format == "text"; }

void RowBatch::print(const Work& work) const {
  const RowFormat format(arguments_.format, list_.columns);
  std::once_flag has_header;
  std::string header;
  const auto work_on = [&](const Item& item, const auto&) {
    const RowResult result = work(item.values);
    std::call_once(has_header, [&] { header = format.header(result.fields); });
    return format.row(item, result);
  };
  RowWriter writer(list_, format, print_results);
  const auto deliver = [&](const Item& item, const Outcome& outcome) {
    if (!outcome.result) return writer.add_failure(item, outcome.failure);
    writer.start(header);
    print_results(*outcome.result);
  };
  report_failures(run_items(list_, arguments_.jobs, {work_on, deliver, true}), list_.size);
}

void RowBatch::run(const Job& job, const Work& work) const {
  if (arguments_.format == "text" && !list_.first_gap.empty()) {
    print_message("note", fmt::format("{} follows a blank row, which gets no line here; --format csv shows each result "
                                      "beside its item",
                                      list_.first_gap));
  }
  arguments_.output.empty() ? print(work) : write_file(job, work);
}

std::string RowBatch::key_of(const Item& item) const {
  tasks::Digest digest;
  digest.add_part(fmt::format("{} {} {}", item.values.size(), item.blank_lines, item.problem.empty()));
  for (const std::string& value : item.values) digest.add_part(value);
  for (const Cell& cell : item.cells) digest.add(cell.is_json ? "json" : "text").add_part(cell.text);
  if (items_are_files_) {
    const std::string version = file_version(item.values[0]);
    // A pipe holds something new each time, so its key is random and no journal has it.
    std::error_code error;
    digest.add(item.values[0] == "-" || fs::is_other(item.values[0], error) ? std::to_string(std::random_device()())
                                                                            : version);
  }
  return digest.finish();
}

Origin RowBatch::source() const {
  const ListOptions& list = arguments_.list;
  std::vector<std::string> names = items_are_files_ ? arguments_.items : std::vector<std::string>();
  if (!list.path.empty()) names = {list.path};
  // Texts from arguments or a pipe have no name, so only the very same ones are the same source.
  const bool is_named = !names.empty() && std::ranges::none_of(names, [](const std::string& name) {
    std::error_code error;
    return name == "-" || name == "/dev/stdin" || name.starts_with("/dev/fd/") || fs::is_other(name, error);
  });
  for (std::string& name : names) name = absolute_path(name);
  for (const std::string& column : list.columns) names.push_back("column " + column);
  tasks::Digest version;
  version.add_part(arguments_.format).add_part(digest_of(list_.columns));
  std::vector<std::uint32_t> files;
  for (const ItemReader next = list_.read(); const std::optional<Item> item = next();) {
    version.add(key_of(*item));
    if (std::error_code error; items_are_files_ && fs::is_regular_file(item->values[0], error))
      files.push_back(file_identity(item->values[0]));
  }
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return {is_named ? joint_name(names) : "", version.finish(), std::move(files)};
}

void RowBatch::write_file(Job job, const Work& work) const {
  const fs::path output = arguments_.output;
  job.model.version = finish_noting_model_files();
  job.source = source();
  const JobOutputs outputs(job, arguments_.overwrite);
  const auto note_skipped = [&](size_t count) {
    if (count == 0) return;
    print_message("note",
                  fmt::format("skipped {} of {} items as finished; --overwrite does them again", count, list_.size));
  };
  const ExistingOutput old = outputs.examine(output);
  if (old.standing == Standing::kFinished) return note_skipped(list_.size);
  if (old.standing == Standing::kOtherJob || old.standing == Standing::kEdited) fail_input("{}", old.objection);
  // A file that is in doubt may be replaced only by the same bytes. Comparing each row as it comes refuses the run at
  // the first difference, and not after hours of work.
  std::optional<PrefixCheck> in_doubt;
  if (old.standing == Standing::kInDoubt) in_doubt.emplace(output);

  const RowFormat format(arguments_.format, list_.columns);
  Journal journal(output, arguments_.overwrite);
  const std::string header_key =
      digest_of({job.command, job.options, job.model.version, arguments_.format, digest_of(list_.columns)});
  // The key is taken before the work, since a recording may change meanwhile.
  ItemList list = list_;
  list.adjust([&](Item& item) { item.key = digest_of({header_key, key_of(item)}); });
  std::once_flag has_header;
  std::string header;
  if (const auto position = journal.find(header_key))
    std::call_once(has_header, [&] { header = journal.value_at(*position); });
  std::atomic<size_t> skipped = 0;
  // The journal holds every piece of the output, so memory needs only where each is.
  std::deque<Journal::Position> pieces;
  bool needs_byte_order_mark = false;
  const auto add_piece = [&](const std::string& key, const std::string& piece) {
    if (in_doubt && !in_doubt->goes_on_with(piece)) {
      journal.undo();
      fail_input("{}", old.objection);
    }
    needs_byte_order_mark = needs_byte_order_mark || (format.has_header() && !is_ascii(piece));
    const std::optional<Journal::Position> earlier = key == kUnfinished ? std::nullopt : journal.find(key);
    pieces.push_back(earlier ? *earlier : journal.add(key, piece));
  };
  RowWriter writer(list_, format,
                   [&](const std::string& piece) { add_piece(pieces.empty() ? header_key : kUnfinished, piece); });
  const auto work_on = [&](const Item& item, const auto&) {
    if (const auto position = journal.find(item.key)) {
      ++skipped;
      return journal.value_at(*position);
    }
    const RowResult result = work(item.values);
    std::call_once(has_header, [&] { header = format.header(result.fields); });
    return format.row(item, result);
  };
  const auto deliver = [&](const Item& item, const Outcome& outcome) {
    if (!outcome.result) return writer.add_failure(item, outcome.failure);
    writer.start(header);
    add_piece(item.key, *outcome.result);
  };
  const Failures failures = run_items(list, arguments_.jobs, {work_on, deliver});
  note_skipped(skipped);

  if (writer.has_started()) {
    const auto produce = [&](StagedFiles::Sink sink) {
      if (needs_byte_order_mark) sink(kByteOrderMark);
      for (const Journal::Position piece : pieces) sink(journal.value_at(piece));
    };
    StagedFiles files;
    outputs.stage(files, output, produce, failures.count == 0);
    files.commit();
  }
  report_failures(failures, list_.size);
  journal.discard();
}

}  // namespace milrun::cli
