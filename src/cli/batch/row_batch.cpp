#include <mutex>

#include "cli/batch/batch.h"
#include "cli/batch/row_format.h"
#include "cli/batch/runner.h"
#include "cli/job.h"
#include "cli/print.h"
#include "core/ascii.h"
#include "core/error.h"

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

void RowBatch::run(const Work& work) const {
  if (arguments_.format == "text" && !list_.first_gap.empty()) {
    print_message("note", fmt::format("{} follows a blank row, which gets no line here; --format csv shows each result "
                                      "beside its item",
                                      list_.first_gap));
  }
  arguments_.output.empty() ? print(work) : write_file(work);
}

}  // namespace milrun::cli
