#include "cli/job.h"

#include <fmt/ranges.h>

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
std::set<std::string> model_file_versions;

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
    if (kNotOptions.contains(option->get_name())) continue;
    for (const std::string& value : option->results()) {
      if (!option->get_positional()) {
        options.add_part(option->get_name()).add_part(value);
      } else if (job.model.name.empty()) {
        job.model.name = tasks::is_hub_name(value) ? value : absolute_path(value).string();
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
    model_file_versions.insert(file_version(descriptor));
  });
}

std::string finish_noting_model_files() {
  observe_mapped_files(nullptr);
  tasks::Digest digest;
  for (const std::string& version : model_file_versions) digest.add_part(version);
  return digest.finish();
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
