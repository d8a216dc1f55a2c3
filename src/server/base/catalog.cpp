#include "server/base/catalog.h"

#include <algorithm>
#include <optional>
#include <set>

#include "core/error.h"
#include "server/base/http.h"
#include "tasks/kinds.h"

namespace milrun::server {
namespace {

/// One function that milrun cannot run does not keep the others from being served.
std::vector<Model> with_other_functions(const Model& first, const Settings& settings) {
  std::vector<Model> functions{first};
  for (const FunctionInfo& function : first.info().functions) {
    try {
      if (function.name != first.function().name) functions.push_back(first.with_function(function.name));
    } catch (const Error& error) {
      settings.report("note", fmt::format("function '{}' is not served: {}", function.name, error.what()));
    }
  }
  return functions;
}

bool takes_option(const tasks::TaskKind& kind, const std::string& name) {
  return tasks::find_option(kind.make()->open_options(), name) != nullptr;
}

std::unique_ptr<tasks::Task> open_task(const tasks::TaskKind& kind, const ModelSource& source, const Settings& settings,
                                       std::optional<Model> loaded = {}) {
  std::unique_ptr<tasks::Task> task = kind.make();
  task->loaded = std::move(loaded);
  task->model = source.model;
  task->model_options = settings.options;
  for (const tasks::Option& option : task->open_options()) {
    for (const TaskOptions* given : {&settings.task_options, &source.task_options}) {
      const auto value = given->find(option.name);
      if (value != given->end() && !option.parse(value->second))
        fail_input("'{}' is no value for --{}", value->second, option.name);
    }
  }
  task->open();
  return task;
}

/// Those that the model looks like. Failing that, the options may give it what it lacks, such as a tokenizer.
std::vector<const tasks::TaskKind*> kinds_to_try(const tasks::ModelFolder& place, const ModelSource& source) {
  std::vector<const tasks::TaskKind*> fitting;
  std::vector<const tasks::TaskKind*> asked_for;
  for (const tasks::TaskKind& kind : tasks::task_kinds()) {
    if (kind.serves.empty() || kind.is_bundle) continue;
    if (kind.fits(place)) fitting.push_back(&kind);
    if (std::ranges::any_of(source.task_options, [&](const auto& given) { return takes_option(kind, given.first); }))
      asked_for.push_back(&kind);
  }
  return fitting.empty() ? asked_for : fitting;
}

/// Throws if the operator gave the model an option that none of its tasks takes. Otherwise a model without a task is
/// still served for raw tensors.
void open_tasks(Served& served, const tasks::ModelFolder& place, const Model& model, const ModelSource& source,
                const Settings& settings) {
  TaskOptions unused = source.task_options;
  std::vector<std::pair<const tasks::TaskKind*, Error>> failures;
  for (const tasks::TaskKind* kind : kinds_to_try(place, source)) {
    try {
      served.tasks.push_back(open_task(*kind, source, settings, model));
      std::erase_if(unused, [&](const auto& given) { return takes_option(*kind, given.first); });
    } catch (const Error& error) {
      failures.emplace_back(kind, error);
    }
  }
  if (!unused.empty()) {
    const std::string& option = unused.begin()->first;
    for (const auto& [kind, error] : failures) {
      if (takes_option(*kind, option)) throw Error(error);
    }
    fail_input("--{} does not apply to the model '{}'", option, source.name);
  }
  const auto is_loose = [](const auto& failure) { return failure.first->fits_loosely; };
  if (!served.tasks.empty() || !std::ranges::all_of(failures, is_loose)) std::erase_if(failures, is_loose);
  served.task_failed = !failures.empty();
  std::set<std::string_view> reasons;
  for (const auto& [kind, error] : failures) {
    if (reasons.insert(error.what()).second)
      settings.report("note", fmt::format("'{}' gives no {}: {}", source.name, kind->serves, error.what()));
  }
}

}  // namespace

Catalog::Catalog(const Settings& settings) {
  for (const ModelSource& source : settings.models) served_.push_back(open(source, settings));
}

Served Catalog::open(const ModelSource& source, const Settings& settings) {
  Served served{source.name};
  const tasks::ModelFolder folder(source.model);
  names_of_paths_.emplace_back(folder.name_of(), source.name);
  for (const tasks::TaskKind& kind : tasks::task_kinds()) {
    if (kind.serves.empty() || !kind.is_bundle || !kind.fits(folder)) continue;
    served.tasks.push_back(open_task(kind, source, settings));
    return served;
  }
  const tasks::ModelFolder place = tasks::only_model(folder);
  const std::filesystem::path path = settings.options.random_weights ? place.fetch_without_weights() : place.fetch();
  names_of_paths_.emplace_back(path.string(), source.name);
  const Model model(path, settings.options);
  open_tasks(served, place, model, source, settings);
  served.functions = with_other_functions(model, settings);
  return served;
}

const Served& Catalog::at(std::string_view name) const {
  const auto found = std::ranges::find(served_, name, &Served::name);
  if (found != served_.end()) return *found;
  std::vector<std::string> names(served_.size());
  std::ranges::transform(served_, names.begin(), &Served::name);
  throw Refusal(kNotFound, fmt::format("the models are {}; there is no model '{}'", quoted_list(names), name),
                "model_not_found");
}

std::string Catalog::without_paths(std::string message) const {
  // An error starts with the path of the file that it is about.
  const std::string file = message.substr(0, message.find(": "));
  const std::pair<std::string, std::string>* longest = nullptr;
  for (const auto& entry : names_of_paths_) {
    const std::string& path = entry.first;
    // The path may be the subject of a sentence, as in "PATH has no class". A plain word there need not be a path.
    const bool is_subject = path.find_first_of("/.") != std::string::npos && message.starts_with(path + ' ');
    const bool is_inside =
        is_subject || message.starts_with(path + ':') || message.starts_with(path.ends_with('/') ? path : path + '/');
    if (is_inside && (longest == nullptr || path.size() > longest->first.size())) longest = &entry;
  }
  if (longest != nullptr) {
    message.replace(0, longest->first.size(), longest->second);
  } else if (file.starts_with('/')) {
    message.erase(0, file.rfind('/') + 1);  // A part of a bundle in the download cache.
  }
  return message;
}

}  // namespace milrun::server
