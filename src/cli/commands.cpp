#include "cli/commands.h"

#include <algorithm>
#include <sstream>

#include "cli/lists/text_file.h"
#include "core/ascii.h"
#include "core/error.h"
#include "core/memory.h"
#include "milrun/memory.h"
#include "tasks/common/digest.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

Option no_optimize_option(Options& options) {
  return Option("no-optimize", &options.optimize, "", "Run op by op, as written, in fp32");
}

}  // namespace

Option model_argument(std::string& model, std::string help, std::string_view name) {
  return Option(name, &model, "", std::move(help), {.syntax = Syntax::kPath, .is_required = true});
}

Option json_option(bool& json) { return Option("json", &json, "", "Print JSON", {.changes_results = false}); }

OptionList with_resize_option(OptionList options) {
  const auto scaling = std::ranges::find(options, "scaling", &Option::name);
  const auto stretch = [set = scaling->binding.set](bool) { set(std::string("stretch")); };
  options.insert(scaling + 1,
                 Option("resize", setter<bool>(stretch), "", "The same as --scaling stretch", {.excludes = "scaling"}));
  return options;
}

Option max_memory_option() {
  const auto set = [](const std::string& size) { set_max_memory(parse_size(size)); };
  return Option("max-memory", setter<std::string>(set), "SIZE",
                "Such as 512M or 4G (default: what the machine or the cgroup has)", {.changes_results = false});
}

OptionList runtime_options(Options& options) {
  return {tasks::precision_option(options), tasks::device_option(options), tasks::threads_option(options),
          max_memory_option(), no_optimize_option(options)};
}

OptionList opening_options(tasks::Task& task) {
  return task.open_options() + OptionList{max_memory_option(), no_optimize_option(task.model_options)};
}

void add_classes_file_option(OptionList& options) {
  const auto classes = std::ranges::find(options, "classes", &Option::name);
  const auto read = [set = classes->binding.set](const std::string& path) {
    Strings names;
    std::istringstream lines(read_text_file(path, ""));
    for (std::string line; std::getline(lines, line);) names.emplace_back(trimmed(line));
    while (!names.empty() && names.back().empty()) names.pop_back();
    const auto blank = std::ranges::find(names, "");
    if (names.empty() || blank != names.end())
      fail_input("{}, line {}: it names no class", path, blank - names.begin() + 1);
    set(names);
  };
  options.insert(classes + 1,
                 Option("classes-file", setter<std::string>(read), "FILE", "The same, with one name on each line",
                        {.syntax = Syntax::kPath, .excludes = "classes"}));
}

Job with_classes_file(Job job, const Strings& classes) {
  if (std::ranges::count(job.given, "classes-file") == 0) return job;
  tasks::Digest digest;
  for (const std::string& name : classes) digest.add_part(name);
  job.options = digest.add(job.options).finish();
  return job;
}

void check_usage(const std::function<void()>& check) {
  try {
    check();
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace milrun::cli
