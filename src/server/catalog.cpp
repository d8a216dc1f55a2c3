#include "server/catalog.h"

#include <algorithm>

#include "core/error.h"
#include "server/http.h"
#include "tasks/hub/resolve.h"
#include "tasks/speech/transcriber.h"
#include "tasks/text/embedder.h"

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

/// Whoever gives one of these options wants the embeddings. For others they are a bonus.
bool asks_for_embeddings(const ModelSource& source) {
  return !source.tokenizer.empty() || !source.tokenizer_class.empty() || !source.pooling.empty() || source.prompt ||
         source.padding_id || source.first_position;
}

}  // namespace

Catalog::Catalog(const Settings& settings) {
  for (const ModelSource& source : settings.models) served_.push_back(open(source, settings));
}

Served Catalog::open(const ModelSource& source, const Settings& settings) {
  Served served{source.name};
  const tasks::ModelFolder folder(source.model);
  names_of_paths_.emplace_back(folder.name_of(), source.name);
  if (tasks::is_speech_bundle(folder)) {
    served.transcriber = tasks::open_transcriber({folder, settings.options, source.tokenizer});
    return served;
  }
  const tasks::ModelFolder place = tasks::only_model(folder);
  const std::filesystem::path path = settings.options.random_weights ? place.fetch_without_weights() : place.fetch();
  names_of_paths_.emplace_back(path.string(), source.name);
  if (asks_for_embeddings(source) || tasks::TextEmbedder::fits(place)) {
    try {
      served.embedder = std::make_shared<const tasks::TextEmbedder>(
          tasks::TextBundle{source.model, settings.options, source.tokenizer, settings.truncate, source.tokenizer_class,
                            source.padding_id, source.first_position},
          tasks::TextEmbedderOptions{source.pooling, settings.normalize ? std::optional(true) : std::nullopt,
                                     source.prompt});
    } catch (const Error& error) {
      if (asks_for_embeddings(source)) throw;
      settings.report("note", fmt::format("'{}' gives no embeddings: {}", source.name, error.what()));
      served.why_no_embedder = "the server's log says why, such as a pooling that no file settles";
    }
  }
  served.functions =
      with_other_functions(served.embedder ? served.embedder->model() : Model(path, settings.options), settings);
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
  // Errors start with their file.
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
