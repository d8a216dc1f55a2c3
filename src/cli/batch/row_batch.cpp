#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <random>

#include "cli/batch/batch.h"
#include "cli/batch/rerun.h"
#include "cli/batch/row_format.h"
#include "cli/batch/runner.h"
#include "cli/batch/text_file.h"
#include "cli/print.h"
#include "core/ascii.h"
#include "core/error.h"
#include "core/staged_files.h"
#include "tasks/digest.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  std::error_code error;
  for (fs::path above = absolute_path(file); above.has_relative_path();) {
    above = above.parent_path();
    if (fs::equivalent(above, folder, error)) return true;
  }
  return false;
}

std::string digest_of(const std::vector<std::string>& parts) {
  tasks::Digest digest;
  for (const std::string& part : parts) digest.add_part(part);
  return digest.finish().substr(0, 32);
}

void write_table(const fs::path& output, bool is_for_spreadsheets, FunctionRef<void(StagedFiles::Sink)> produce) {
  // Without a byte order mark, Excel reads the file in a legacy code page.
  bool needs_mark = false;
  if (is_for_spreadsheets) produce([&](std::string_view text) { needs_mark = needs_mark || !is_ascii(text); });
  StagedFiles files;
  files.add(output, [&](StagedFiles::Sink sink) {
    if (needs_mark) sink("\uFEFF");
    produce(sink);
  });
  files.commit();
}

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
  if (fs::equivalent(output, arguments_.list.path, error)) fail_input("the output {} would replace the input", output);
  if (items_are_files_ && fs::exists(output, error)) {
    for (const Item& item : list_.items) {
      if (fs::equivalent(output, item.values[0], error)) fail_input("the output {} would replace the input", output);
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

std::string RowBatch::shared_key() const {
  return digest_of({arguments_.settings ? arguments_.settings() : "", arguments_.format, digest_of(list_.columns)});
}

std::vector<std::string> RowBatch::keys() const {
  const std::string shared = shared_key();
  std::vector<std::string> keys;
  std::map<std::string, int> repeats;
  for (const Item& item : list_.items) {
    std::vector<std::string> parts = {shared, digest_of(item.values)};
    for (const Cell& cell : item.cells) parts.push_back((cell.is_json ? "json " : "text ") + cell.text);
    if (items_are_files_) parts.push_back(file_version(item.values[0]));
    // What a pipe holds is new each time.
    if (items_are_files_ && parts.back().empty()) parts.push_back(std::to_string(std::random_device()()));
    const std::string key = digest_of(parts);
    keys.push_back(fmt::format("{}-{}", key, repeats[key]++));
  }
  return keys;
}

void RowBatch::print(const Work& work) const {
  const RowFormat format(arguments_.format, list_.columns);
  std::once_flag has_header;
  std::string header;
  const auto work_on = [&](size_t index, const auto&) {
    const RowResult result = work(list_.items[index].values);
    std::call_once(has_header, [&] { header = format.header(result.fields); });
    return format.row(list_.items[index], result);
  };
  // The header is known only from a result, so failed rows wait for the first one.
  bool has_started = false;
  std::vector<std::pair<size_t, std::string>> failed;
  const auto deliver = [&](size_t index, const Outcome& outcome) {
    if (!outcome.result) failed.emplace_back(index, outcome.failure);
    if (!outcome.result && !has_started) return;
    std::string text = std::exchange(has_started, true) ? "" : header;
    for (const auto& [row, failure] : std::exchange(failed, {}))
      text += format.failed_row(list_.items[row], failure, header);
    print_results(text + outcome.result.value_or(""));
  };
  report_failures(run_items(list_.items, arguments_.jobs, {work_on, deliver, true}), list_.items.size());
}

void RowBatch::write_file(const Work& work) const {
  const fs::path output = arguments_.output;
  const std::vector<std::string> keys = this->keys();
  const std::string source = digest_of(keys);
  const auto note_skipped = [&](size_t count) {
    if (count == 0) return;
    print_message("note",
                  fmt::format("skipped {} of {} items as finished; --overwrite does them again", count, keys.size()));
  };
  if (!arguments_.overwrite && read_stamp(output) == source + file_version(output)) return note_skipped(keys.size());

  const RowFormat format(arguments_.format, list_.columns);
  Journal journal(output, arguments_.overwrite);
  std::atomic<size_t> skipped = 0;
  const std::string header_key = "header-" + shared_key();
  std::once_flag has_header;
  // A full disk is no fault of one row. It ends the batch, and the old output stays.
  std::mutex mutex;
  std::exception_ptr write_error;
  const auto record = [&](const std::string& key, std::string_view value) {
    const std::lock_guard lock(mutex);
    try {
      if (!write_error) journal.add(key, value);
    } catch (const Error&) {
      write_error = std::current_exception();
    }
  };
  const auto work_on = [&](size_t index, const auto&) {
    if (journal.find(keys[index])) {
      ++skipped;
    } else {
      const RowResult result = work(list_.items[index].values);
      std::call_once(has_header, [&] { record(header_key, format.header(result.fields)); });
      record(keys[index], format.row(list_.items[index], result));
    }
    return std::string();
  };
  std::map<size_t, std::string> failed;
  const auto deliver = [&](size_t index, const Outcome& outcome) {
    if (const std::lock_guard lock(mutex); write_error) std::rethrow_exception(write_error);
    if (!outcome.result) failed[index] = outcome.failure;
  };
  const std::vector<std::string> failures = run_items(list_.items, arguments_.jobs, {work_on, deliver});
  note_skipped(skipped);

  if (failed.size() < keys.size()) {
    const std::string header = journal.find(header_key).value_or("");
    const auto produce = [&](StagedFiles::Sink sink) {
      sink(header);
      for (size_t i = 0; i < keys.size(); ++i)
        sink(failed.contains(i) ? format.failed_row(list_.items[i], failed[i], header) : journal.find(keys[i]).value());
    };
    write_table(output, format.has_header(), produce);
  }
  report_failures(failures, keys.size());
  write_stamp(output, source + file_version(output));
  journal.discard();
}

void RowBatch::run(const Work& work) const { arguments_.output.empty() ? print(work) : write_file(work); }

}  // namespace milrun::cli
