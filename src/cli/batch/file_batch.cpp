#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <set>

#include "cli/batch/batch.h"
#include "cli/batch/rerun.h"
#include "cli/batch/runner.h"
#include "cli/print.h"
#include "core/error.h"
#include "core/staged_files.h"
#include "tasks/digest.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

/// Decides, for one input, whether its outputs are finished.
class Source {
 public:
  Source(const std::string& path, const std::string& settings)
      : path_(path == "-" ? fs::path() : absolute_path(path)),
        version_(file_version(path_)),
        command_(settings.substr(0, settings.find('\n'))),
        stamp_(fmt::format("{}:{} {}", command_, tasks::Digest().add_part(settings).add_part(version_).finish(),
                           path_.string())) {}

  const std::string& stamp() const { return stamp_; }

  /// Throws if the output belongs to another input or another command.
  bool has_finished(const fs::path& output) const {
    std::error_code error;
    if (!fs::is_regular_file(output, error)) return false;
    const std::optional<std::string> stamp = read_stamp(output);
    if (!stamp) return !version_.empty() && fs::last_write_time(output, error) >= fs::last_write_time(path_, error);
    if (const std::string command = stamp->substr(0, stamp->find(':')); command != command_) {
      fail_input("{} holds a result of 'milrun {}'; choose another folder, or add --overwrite", output.string(),
                 command);
    }
    const size_t space = stamp->find(' ');
    const fs::path other = stamp->substr(space + 1);
    if (fs::is_regular_file(other, error) && !version_.empty() && !fs::equivalent(other, path_, error)) {
      fail_input("{} holds the result for {}; choose another folder, or add --overwrite", output.string(),
                 other.string());
    }
    return !version_.empty() && stamp->substr(0, space) == stamp_.substr(0, space);
  }

 private:
  fs::path path_;
  std::string version_;
  std::string command_;
  std::string stamp_;
};

void write_outputs(const std::vector<fs::path>& paths, const std::vector<std::string>& contents, const Source& source) {
  // Made here, because StagedFiles would remove a folder of its own making that another job is about to use.
  std::error_code error;
  fs::create_directories(paths[0].parent_path(), error);
  StagedFiles files;
  for (size_t i = 0; i < paths.size(); ++i) files.add(paths[i], [&](StagedFiles::Sink sink) { sink(contents.at(i)); });
  files.commit();
  for (const fs::path& path : paths) write_stamp(path, source.stamp());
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

void prepare_folder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (error) fail_environment("cannot write to the folder {}: {}", folder, error.message());
}

}  // namespace

FileBatch::FileBatch(BatchArguments arguments, const std::vector<std::string>& extensions,
                     std::vector<std::string> formats)
    : arguments_(std::move(arguments)),
      formats_(std::move(formats)),
      list_(find_files(arguments_.items, arguments_.list, extensions)) {
  if (arguments_.output == "-") arguments_.output.clear();
  if (arguments_.output.empty()) return;
  std::set<fs::path> seen;
  std::erase_if(list_.items, [&](const Item& item) {
    return item.problem.empty() && !seen.insert(absolute_path(item.values[0])).second;
  });
  // An input keeps its extension, so only standard input can share a name with another.
  std::set<std::string> taken;
  for (Item& item : list_.items) {
    std::string& name = mirrored_.emplace_back();
    if (!item.problem.empty()) continue;
    name = item.values[0] == "-" ? "stdin" : absolute_path(item.values[0]).lexically_relative(list_.root).string();
    if (!taken.insert(name).second) item.problem = fmt::format("another input's results are named '{}' too", name);
  }
}

void FileBatch::run(const std::function<std::vector<std::string>(const FileItem&)>& work) const {
  const bool prints = arguments_.output.empty();
  const std::string settings = arguments_.settings ? arguments_.settings() : "";
  if (!prints) prepare_folder(arguments_.output);
  std::atomic<size_t> skipped = 0;
  const auto work_on = [&](size_t index, const std::function<void(double)>& progress) -> std::string {
    const FileItem item{list_.items[index].values[0], prints && list_.items.size() > 1, progress};
    if (prints) return for_stdout(item, formats_, work(item));
    const Source source(item.path, settings);
    std::vector<fs::path> outputs;
    bool is_finished = !arguments_.overwrite;
    for (const std::string& format : formats_) {
      outputs.push_back(fs::path(arguments_.output) / fmt::format("{}.{}", mirrored_[index], format));
      if (!arguments_.overwrite && !source.has_finished(outputs.back())) is_finished = false;
    }
    if (is_finished) {
      ++skipped;
    } else {
      write_outputs(outputs, work(item), source);
    }
    return "";
  };
  const auto deliver = [](size_t, const Outcome& outcome) { print_results(outcome.result.value_or("")); };
  const std::vector<std::string> failures = run_items(list_.items, arguments_.jobs, {work_on, deliver, prints});
  if (skipped > 0) {
    print_message("note", fmt::format("skipped {} of {} items as finished; --overwrite does them again", skipped.load(),
                                      list_.items.size()));
  }
  report_failures(failures, list_.items.size());
}

}  // namespace milrun::cli
