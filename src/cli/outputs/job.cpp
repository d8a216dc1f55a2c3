#include "cli/outputs/job.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <map>
#include <mutex>
#include <set>

#include "core/error.h"
#include "core/file_mapping.h"
#include "core/file_version.h"
#include "tasks/common/digest.h"
#include "tasks/hub/resolve.h"

namespace milrun::cli {
namespace {

std::mutex model_files_mutex;
/// The checksum of each file, by its inode and version, since a model's archive is mapped several times.
std::map<std::string, std::string> model_files;

std::string full_name(const std::string& value) {
  return !tasks::is_hub_name(value) ? absolute_path(value).string() : value;
}

/// These make the same job as leaving the option out.
bool is_spelt_out_default(std::string_view option, std::string_view word) {
  return (option == "precision" && word == "auto") || (option == "device" && word == "cpu");
}

bool is_noted(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return false;
  const std::string inode = fmt::format("{}:{} ", status.st_dev, status.st_ino);
  const std::lock_guard lock(model_files_mutex);
  const auto file = model_files.lower_bound(inode);
  return file != model_files.end() && file->first.starts_with(inode);
}

/// `model` may be a folder that holds models beside the user's own files, which do not count.
bool is_part_of(const std::filesystem::path& file, const std::filesystem::path& model) {
  namespace fs = std::filesystem;
  std::error_code error;
  bool is_in_model = false;
  for (fs::path place = file; place.has_relative_path(); place = place.parent_path()) {
    is_in_model = is_in_model || has_model_extension(place.string()) || fs::exists(place / "coremldata.bin", error) ||
                  fs::exists(place / "Manifest.json", error);
    if (fs::equivalent(place, model, error)) return is_in_model || place == file;
  }
  return false;
}

}  // namespace

Job job_of(std::string_view command, const std::vector<GivenOption>& given) {
  Job job{.command = std::string(command)};
  tasks::Digest options;
  for (const auto& [option, words] : given) {
    if (!words.empty()) job.given.push_back(option.name);
    if (!option.rules.changes_results) continue;
    for (const std::string& word : words) {
      if (option.is_positional()) {
        if (job.model.name.empty()) job.model.name = full_name(word);
      } else if (!is_spelt_out_default(option.name, word)) {
        options.add_part("--" + option.name)
            .add_part(option.rules.syntax == tasks::Syntax::kPath ? full_name(word) : word);
      }
    }
  }
  job.options = options.finish();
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

void protect_model(const Job& job, const std::filesystem::path& output, bool is_marked) {
  const auto is_inside = [&](const std::filesystem::path& file) { return is_part_of(file, job.model.name); };
  std::error_code error;
  if (is_noted(output) ||
      (!is_marked && (is_inside(absolute_path(output)) || is_inside(std::filesystem::canonical(output, error)))))
    fail_input("the output {} would replace the model, or a file of it", output.string());
}

std::uint32_t file_identity(const std::filesystem::path& path) {
  struct statx status{};
  statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &status);
  // A new file often gets the inode number of one just removed, so the time of creation is part of the identity.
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
