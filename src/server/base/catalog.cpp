#include "server/base/catalog.h"

#include <algorithm>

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

/// Whether the operator gave this model an option of this kind of task.
bool is_asked_for(const tasks::TaskKind& kind, const ModelSource& source) {
  return std::ranges::any_of(kind.make()->open_options(),
                             [&](const tasks::Option& option) { return source.task_options.contains(option.name); });
}

std::unique_ptr<tasks::Task> open_task(const tasks::TaskKind& kind, const ModelSource& source,
                                       const Settings& settings) {
  std::unique_ptr<tasks::Task> task = kind.make();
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
    served.task = open_task(kind, source, settings);
    return served;
  }
  const tasks::ModelFolder place = tasks::only_model(folder);
  const std::filesystem::path path = settings.options.random_weights ? place.fetch_without_weights() : place.fetch();
  names_of_paths_.emplace_back(path.string(), source.name);
  for (const tasks::TaskKind& kind : tasks::task_kinds()) {
    if (served.task || kind.serves.empty() || kind.is_bundle) continue;
    const bool is_required = is_asked_for(kind, source);
    if (!is_required && !kind.fits(place)) continue;
    try {
      served.task = open_task(kind, source, settings);
    } catch (const Error& error) {
      if (is_required) throw;
      // Nobody asked for the task, and the model can still be served for raw tensors.
      settings.report("note", fmt::format("'{}' gives no {}: {}", source.name, kind.serves, error.what()));
      served.task_failed = true;
    }
  }
  const Model* loaded = served.task ? served.task->loaded_model() : nullptr;
  served.functions = with_other_functions(loaded != nullptr ? *loaded : Model(path, settings.options), settings);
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
    const bool is_inside =
        file == path || file.starts_with(path + ':') || file.starts_with(path.ends_with('/') ? path : path + '/');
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
