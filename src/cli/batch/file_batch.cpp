// A batch that writes files for each input. It needs no journal: the mark of each output says whether it is finished.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <unordered_set>

#include "cli/batch/batch.h"
#include "cli/batch/runner.h"
#include "cli/outputs/job.h"
#include "cli/outputs/marks.h"
#include "cli/outputs/print.h"
#include "core/error.h"
#include "core/file_version.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

/// Leaves out the files that are named a second time.
void drop_repeats(ItemList& list) {
  std::unordered_set<std::string> seen;
  const auto is_repeat = std::make_shared<std::vector<bool>>();
  bool reads_stdin = false;
  for (const ItemReader next = list.read(); const std::optional<Item> item = next();) {
    const bool is_stdin = item->values[0] == "-";
    reads_stdin = reads_stdin || is_stdin;
    is_repeat->push_back(item->problem.empty() && !is_stdin &&
                         !seen.insert(mirrored_name(item->values[0], list.root)).second);
  }
  if (reads_stdin && seen.contains("stdin"))
    fail_input("the results of standard input and of the file 'stdin' would have one name");
  list.size -= std::ranges::count(*is_repeat, true);
  list.start = [next = list.start, is_repeat, index = size_t{0}]() mutable {
    std::optional<Item> item = next();
    while (item && (*is_repeat)[index++]) item = next();
    return item;
  };
}

/// The formats, by their indices, whose outputs have yet to be written. It throws if another job's is in the way.
std::vector<size_t> unfinished(const std::vector<fs::path>& paths, const JobOutputs& outputs, bool skip_existing) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (std::error_code error; skip_existing && fs::is_regular_file(paths[i], error)) continue;
    const ExistingOutput old = outputs.examine(paths[i]);
    if (old.standing == Standing::kOtherJob) fail_input("{}", old.objection);
    if (old.standing != Standing::kFinished && old.standing != Standing::kEdited) indices.push_back(i);
  }
  return indices;
}

std::string for_stdout(const FileItem& item, const std::vector<std::string>& formats,
                       const std::vector<std::string>& contents) {
  std::string text;
  for (size_t i = 0; i < formats.size(); ++i) {
    if (item.shares_stdout && !formats[i].starts_with("json")) text += fmt::format("==> {} <==\n", item.path);
    text += contents.at(i);
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
  }
  return text;
}

}  // namespace

std::string mirrored_name(const std::string& path, const fs::path& root) {
  return path == "-" ? "stdin" : absolute_path(path).lexically_relative(root).string();
}

void prepare_folder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (error) fail_environment("cannot write to the folder {}: {}", folder, error.message());
}

Job job_on_file(Job job, const std::string& path) {
  // What a pipe holds is new each time, so it has neither a name nor a version.
  if (path != "-") job.source.version = file_version(path);
  if (!job.source.version.empty()) {
    job.source.name = absolute_path(path);
    job.source.files = {file_identity(path)};
  }
  return job;
}

FileBatch::FileBatch(BatchArguments arguments, const std::vector<std::string>& extensions,
                     std::vector<std::string> formats)
    : arguments_(std::move(arguments)),
      formats_(std::move(formats)),
      list_(find_files(arguments_.items, arguments_.list, extensions)) {
  if (arguments_.output == "-") arguments_.output.clear();
  if (!arguments_.output.empty()) drop_repeats(list_);
}

void FileBatch::run(Job batch_job, const std::function<std::vector<std::string>(const FileItem&)>& work) const {
  const bool prints = arguments_.output.empty();
  batch_job.model.version = finish_noting_model_files();
  if (!prints) prepare_folder(arguments_.output);
  std::atomic<size_t> skipped = 0;
  const auto work_on = [&](const Item& listed, const std::function<void(double)>& progress) -> std::string {
    const FileItem item{listed.values[0], prints && list_.size > 1, progress};
    if (prints) return for_stdout(item, formats_, work(item));
    const JobOutputs outputs(job_on_file(batch_job, item.path), arguments_.overwrite, true);
    const fs::path stem = fs::path(arguments_.output) / mirrored_name(item.path, list_.root);
    std::vector<fs::path> paths(formats_.size(), stem);
    for (size_t i = 0; i < paths.size(); ++i) paths[i] += "." + formats_[i];
    const std::vector<size_t> wanted = unfinished(paths, outputs, arguments_.skip_existing);
    if (wanted.empty()) {
      ++skipped;
      return "";
    }
    const std::vector<std::string> contents = work(item);
    // Made here, because StagedFiles would remove a folder of its own making that another job is about to use.
    std::error_code error;
    fs::create_directories(stem.parent_path(), error);
    StagedFiles files;
    for (const size_t i : wanted) outputs.stage(files, paths[i], [&](StagedFiles::Sink sink) { sink(contents.at(i)); });
    files.commit();
    return "";
  };
  const auto deliver = [](const Item&, const Outcome& outcome) { print_results(outcome.result.value_or("")); };
  const Failures failures = run_items(list_, arguments_.jobs, {work_on, deliver, prints});
  if (skipped > 0) {
    print_message("note", fmt::format("skipped {} of {} items {}; --overwrite does them again", skipped.load(),
                                      list_.size, arguments_.skip_existing ? "whose outputs exist" : "as finished"));
  }
  report_failures(failures, list_.size);
}

}  // namespace milrun::cli
