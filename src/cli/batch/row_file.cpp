// A batch whose rows go to a file, which a later run can finish.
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
#include "cli/job.h"
#include "cli/job_outputs.h"
#include "cli/print.h"
#include "core/error.h"
#include "core/file_version.h"
#include "tasks/digest.h"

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

std::string RowBatch::key_of(const Item& item) const {
  tasks::Digest digest;
  digest.add_part(fmt::format("{} {} {}", item.values.size(), item.blank_lines, item.problem.empty()));
  for (const std::string& value : item.values) digest.add_part(value);
  for (const Cell& cell : item.cells) digest.add(cell.is_json ? "json" : "text").add_part(cell.text);
  if (items_are_files_) {
    const std::string version = file_version(item.values[0]);
    // What a pipe holds is new each time.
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

void RowBatch::write_file(const Work& work) const {
  const fs::path output = arguments_.output;
  Job job = arguments_.job();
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
  // A file that is in doubt is replaced only by its own bytes. Refuse at the first that differs, not hours later.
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
  bool needs_mark = false;
  const auto add_piece = [&](const std::string& key, const std::string& piece) {
    if (in_doubt && !in_doubt->goes_on_with(piece)) {
      journal.undo();
      fail_input("{}", old.objection);
    }
    needs_mark = needs_mark || (format.has_header() && !is_ascii(piece));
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
      if (needs_mark) sink(kByteOrderMark);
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
