#include "cli/job.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <map>
#include <mutex>
#include <set>

#include "cli/grammar.h"
#include "core/file_mapping.h"
#include "core/file_version.h"
#include "tasks/digest.h"
#include "tasks/hub/resolve.h"

namespace milrun::cli {
namespace {

std::mutex model_files_mutex;
/// The checksum of each file, by its inode and version, since a model's archive is mapped several times.
std::map<std::string, std::string> model_files;

std::string full_name(const std::string& value) {
  return !tasks::is_hub_name(value) ? absolute_path(value).string() : value;
}

}  // namespace

Job job_of(const CLI::App& command) {
  // These change no result, or belong to the source, or only choose which results are written.
  static const std::set<std::string> kNotOptions = {
      "--jobs",   "--threads",      "--max-memory", "--timeout",   "--overwrite", "--skip-existing",
      "--input",  "--input-format", "--column",     "--no-header", "--encoding",  "--state",
      "--output", "--html",         "--format",     "--json",      "--tap"};
  Job job{.command = command.get_name()};
  tasks::Digest options;
  for (const CLI::Option* option : command.get_options()) {
    const std::string name = option->get_name();
    if (kNotOptions.contains(name)) continue;
    for (const std::string& value : option->results()) {
      if (option->get_positional()) {
        if (job.model.name.empty()) job.model.name = full_name(value);
      } else if (name != "--precision" || value != "auto") {
        options.add_part(name).add_part(name == "--tokenizer" ? full_name(value) : value);
      }
    }
  }
  job.options = options.finish();
  return job;
}

Job job_of(const CLI::App& command, const CallArguments& arguments) {
  std::vector<std::string> names;
  for (const std::string& input : arguments.inputs) {
    const std::string path = path_of_input(input);
    names.push_back(path.empty() ? input : input.substr(0, input.size() - path.size()) + absolute_path(path).string());
  }
  if (!arguments.state_file.empty()) names.push_back(absolute_path(arguments.state_file));
  Job job = job_of(command);
  job.source.name = names.empty() ? "no input" : joint_name(names);
  return job;
}

void start_noting_model_files() {
  observe_mapped_files([](int descriptor) {
    const std::lock_guard lock(model_files_mutex);
    struct stat status{};
    fstat(descriptor, &status);
    const auto [file, is_new] =
        model_files.try_emplace(fmt::format("{}:{} {}", status.st_dev, status.st_ino, file_version(descriptor)));
    if (is_new) file->second = file_checksum(descriptor);
  });
}

std::string finish_noting_model_files() {
  observe_mapped_files(nullptr);
  std::set<std::string> checksums;
  for (const auto& file : model_files) checksums.insert(file.second);
  return tasks::Digest().add(fmt::format("{}", fmt::join(checksums, " "))).finish();
}

std::uint32_t file_identity(const std::filesystem::path& path) {
  struct statx status{};
  statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &status);
  // The number of an inode is used again at once, but not with the same time of birth.
  const std::string identity =
      fmt::format("{} {}.{}", status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
  return std::stoul(tasks::Digest().add(identity).finish().substr(0, 8), nullptr, 16);
}

std::filesystem::path path_of_input(const std::string& argument) {
  std::error_code error;
  for (const std::string& path : {argument, argument.substr(argument.find('=') + 1)}) {
    if (std::filesystem::exists(path, error)) return path;
  }
  return {};
}

std::filesystem::path absolute_path(const std::filesystem::path& path) {
  return (std::filesystem::absolute(path) / "").lexically_normal().parent_path();
}

std::string joint_name(const std::vector<std::string>& names) {
  constexpr size_t kLongest = 1000;
  const std::string all = fmt::format("{}", fmt::join(names, ", "));
  return all.size() <= kLongest ? all
                                : fmt::format("{} and more ({:.16})", names[0], tasks::Digest().add(all).finish());
}

}  // namespace milrun::cli
