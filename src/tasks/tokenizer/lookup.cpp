#include "tasks/tokenizer/lookup.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/json.h"
#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

void fetch_companions(const ModelFolder& folder, const std::filesystem::path& file) {
  const auto fetch = [&](const char* name) {
    return folder.has(file.parent_path() / name) ? folder.fetch(file.parent_path() / name) : std::filesystem::path();
  };
  const JsonDocument config = JsonDocument::read_if_present(fetch("tokenizer_config.json"));
  fetch("special_tokens_map.json");
  fetch("chat_template.jinja");
  const bool is_bare = file.stem() == "vocab";
  if (is_bare) fetch("merges.txt");
  // Only what will be read, so that a cache without the rest opens offline.
  if (config["added_tokens_decoder"].is_null()) fetch("added_tokens.json");
  if (is_bare || config["tokenizer_class"].is_null()) fetch("config.json");
}

std::optional<Tokenizer> tokenizer_in(const ModelFolder& folder, std::string_view tokenizer_class) {
  const std::string file = tokenizer_file_in(folder);
  if (file.empty()) return std::nullopt;
  fetch_companions(folder, file);
  return Tokenizer(folder.fetch(file), tokenizer_class);
}

/// A bundle comes from a stranger, so it may name a repository and nothing else.
bool is_repository(std::string_view name) {
  static const Pattern form =
      regex_pattern(R"(\A(?!.*--)(?:[A-Za-z0-9][-.A-Za-z0-9_]*/)?[A-Za-z0-9][-.A-Za-z0-9_]*\z)");
  return valid_utf8_length(name) == name.size() && !form(name).empty();
}

/// The repositories that the bundle may have been converted from, the likeliest first.
std::vector<std::string> source_repositories(const TokenizerSearch& search) {
  std::vector<std::string> names;
  const auto add = [&](std::string_view name) {
    if (is_repository(name) && std::ranges::find(names, name) == names.end()) names.emplace_back(name);
  };
  if (const auto found = search.metadata.find("co.huggingface.exporters.name"); found != search.metadata.end()) {
    add(found->second);
  }
  for (const ModelFolder& folder : folders_beside(search.bundle)) {
    if (!folder.has("config.json")) continue;
    const JsonDocument config = JsonDocument::read(folder.fetch("config.json"));
    if (config["_name_or_path"].kind() == JsonView::Kind::kString) add(config["_name_or_path"].text());
    break;
  }
  add(search.repository);
  return names;
}

std::pair<Tokenizer, ModelFolder> open_named(const ModelFolder& folder, std::string_view tokenizer_class) {
  if (std::optional<Tokenizer> tokenizer = tokenizer_in(folder, tokenizer_class)) return {*tokenizer, folder};
  const std::optional<ModelFolder> parent = folder.parent();
  if (!folder.entries().empty() || !parent) {
    fail_environment("{} has no tokenizer.json, no vocab.json with merges.txt, and no vocab.txt", folder.name_of());
  }
  const std::filesystem::path file = folder.fetch();
  fetch_companions(*parent, file.filename());
  return {Tokenizer(file, tokenizer_class), *parent};
}

}  // namespace

std::string tokenizer_file_in(const ModelFolder& folder) {
  for (const std::string place : {"", "tokenizer/"}) {
    for (const std::string file : {"tokenizer.json", "vocab.json", "vocab.txt"}) {
      if (folder.has(place + file) && (file != "vocab.json" || folder.has(place + "merges.txt"))) return place + file;
    }
  }
  return "";
}

Tokenizer open_tokenizer(const std::string& name, std::string_view tokenizer_class) {
  return open_named(ModelFolder(name), tokenizer_class).first;
}

Tokenizer find_tokenizer(const TokenizerSearch& search) { return locate_tokenizer(search).first; }

std::vector<ModelFolder> folders_beside(const ModelFolder& bundle) {
  std::vector<ModelFolder> folders = {bundle};
  while (const std::optional<ModelFolder> parent = folders.back().parent()) {
    std::string name = folders.back().name_of();
    name.erase(name.find_last_not_of('/') + 1);
    const bool is_model = has_model_extension(name) || folders.back().entries().empty();  // Or an archive.
    if (!is_hub_name(name) && !is_model) break;
    folders.push_back(*parent);
  }
  return folders;
}

std::pair<Tokenizer, ModelFolder> locate_tokenizer(const TokenizerSearch& search) {
  if (!search.given.empty()) return open_named(ModelFolder(search.given), search.tokenizer_class);
  for (const ModelFolder& folder : folders_beside(search.bundle)) {
    if (std::optional<Tokenizer> tokenizer = tokenizer_in(folder, search.tokenizer_class)) return {*tokenizer, folder};
  }
  std::string failure;
  const std::vector<std::string> repositories = source_repositories(search);
  // Offline, a cached tokenizer must not wait for the retries of a likelier one.
  const bool is_one_cached =
      std::ranges::any_of(repositories, [](const std::string& name) { return is_in_hub_cache("hf:" + name); });
  for (const std::string& repository : repositories) {
    try {
      return open_named(ModelFolder("hf:" + repository, is_one_cached), search.tokenizer_class);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kEnvironment) throw;
      if (failure.empty())
        failure = fmt::format("the tokenizer.json of {}, which cannot be had ({})", repository, error.what());
    }
  }
  fail_environment("{} needs {}; put that file beside it, or name it with --tokenizer", search.bundle.name_of(),
                   failure.empty() ? "the tokenizer.json of the model that it was converted from" : failure);
}

}  // namespace milrun::tasks
