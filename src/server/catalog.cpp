#include "server/catalog.h"

#include <algorithm>

#include "core/error.h"
#include "server/http.h"
#include "tasks/hub/resolve.h"
#include "tasks/speech/transcriber.h"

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

}  // namespace

Catalog::Catalog(const Settings& settings) {
  for (const auto& [name, source] : settings.models) served_.push_back(open(name, source, settings));
}

Served Catalog::open(const std::string& name, const std::string& source, const Settings& settings) {
  Served served{name};
  const tasks::ModelFolder folder(source);
  if (tasks::is_speech_bundle(folder)) {
    names_of_paths_.emplace_back(folder.name_of(), name);
    served.transcriber = tasks::open_transcriber({folder, settings.options});
    return served;
  }
  const std::filesystem::path path = tasks::resolve_model(source);
  names_of_paths_.emplace_back(path.string(), name);
  served.functions = with_other_functions(Model(path, settings.options), settings);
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
  // Errors start with their file. One model's path may be the start of another's.
  const std::pair<std::string, std::string>* longest = nullptr;
  for (const auto& entry : names_of_paths_) {
    if (message.starts_with(entry.first) && (longest == nullptr || entry.first.size() > longest->first.size()))
      longest = &entry;
  }
  if (longest != nullptr) message.replace(0, longest->first.size(), longest->second);
  return message;
}

}  // namespace milrun::server
