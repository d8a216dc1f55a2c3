#include "tasks/text/sentence_config.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "core/error.h"
#include "tasks/text/configuration.h"

namespace milrun::tasks {
namespace {

using Kind = JsonView::Kind;

/// No limit is written as null, as -1, or as 1e30.
std::int64_t limit_of(JsonView json) {
  const double limit = json.number_or(0);
  return limit >= 1 && limit <= INT32_MAX ? static_cast<std::int64_t>(limit) : INT64_MAX;
}

/// The path of a file in a module's folder.
std::string file_of(JsonView module, std::string_view name) {
  const std::filesystem::path folder = module["path"].text_or("");
  if (folder.is_absolute() || std::ranges::find(folder, "..") != folder.end()) {
    fail("modules.json names the folder '{}', which is outside the model's", folder.string());
  }
  return (folder / name).string();
}

std::vector<std::string_view> pooling_names(JsonView config) {
  std::vector<std::string_view> names;
  if (const JsonView modes = config["pooling_mode"]; !modes.is_null()) {
    for (const JsonView mode : modes.kind() == Kind::kArray ? modes.elements() : std::vector{modes}) {
      names.push_back(mode.text());
    }
    return names;
  }
  // Before version 5.4 each mode had a flag, and their results came in this order.
  static constexpr std::pair<std::string_view, std::string_view> kFlags[] = {
      {"pooling_mode_cls_token", "cls"},
      {"pooling_mode_max_tokens", "max"},
      {"pooling_mode_mean_tokens", "mean"},
      {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
      {"pooling_mode_weightedmean_tokens", "weightedmean"},
      {"pooling_mode_lasttoken", "lasttoken"}};
  for (const auto& [flag, name] : kFlags) {
    if (config[flag].flag_or(false)) names.push_back(name);
  }
  for (const JsonView& other : config.members()) {
    const bool is_known = std::ranges::any_of(kFlags, [&](const auto& flag) { return flag.first == other.key(); });
    if (!is_known && other.key().starts_with("pooling_mode_") && other.flag_or(false)) names.push_back(other.key());
  }
  if (names.empty()) names.emplace_back("mean");
  return names;
}

void read_pooling(SentenceConfig& result, std::span<const ModelFolder> folders, const std::string& file) {
  constexpr size_t kMostModes = 16;
  const JsonDocument config = read_configuration(folders, file);
  if (config.root().is_null()) return;
  result.pools_prompt = config["include_prompt"].flag_or(true);
  const std::vector<std::string_view> names = pooling_names(config.root());
  if (names.size() > kMostModes) fail("{} has over {} pooling modes", file, kMostModes);
  for (const std::string_view name : names) {
    if (const std::optional<Pooling> pooling = find_pooling(name)) {
      result.poolings.push_back(*pooling);
    } else {
      result.unsupported = fmt::format("{} asks for the pooling '{}', which is not supported", file, name);
    }
  }
}

/// Returns the names of the files of the transformer and of the pooling.
std::pair<std::string, std::string> read_modules(SentenceConfig& result, JsonView modules) {
  std::pair<std::string, std::string> files = {"sentence_bert_config.json", "1_Pooling/config.json"};
  if (!modules.is_null()) result.normalize = false;
  for (const JsonView& module : modules.elements()) {
    const std::string_view type = module["type"].text_or("");
    const std::string_view name = type.substr(type.rfind('.') + 1);
    if (name == "Transformer") {
      files.first = file_of(module, "sentence_bert_config.json");
    } else if (name == "Pooling") {
      files.second = file_of(module, "config.json");
    } else if (name == "Normalize") {
      result.normalize = true;
    } else if (name != "Dropout") {
      result.unsupported = fmt::format("modules.json lists {}, which the model lacks",
                                       name == "Dense" ? "a dense layer" : fmt::format("the module '{}'", type));
    }
  }
  return files;
}

}  // namespace

SentenceConfig SentenceConfig::read(std::span<const ModelFolder> folders) {
  SentenceConfig result;
  const JsonDocument modules = read_configuration(folders, "modules.json");
  const auto [transformer_file, pooling_file] = read_modules(result, modules.root());
  read_pooling(result, folders, pooling_file);

  const JsonDocument transformer = read_configuration(folders, transformer_file);
  result.lower_case = transformer["do_lower_case"].flag_or(false);
  result.max_tokens = limit_of(transformer["max_seq_length"]);
  // Since version 5.4 the tokenizer keeps the limit.
  if (!modules.root().is_null() && transformer["max_seq_length"].is_null()) {
    result.max_tokens = limit_of(read_configuration(folders, "tokenizer_config.json")["model_max_length"]);
  }

  const JsonDocument model = read_configuration(folders, "config_sentence_transformers.json");
  result.dimensions = limit_of(model["truncate_dim"]);
  if (const JsonView name = model["default_prompt_name"]; !name.is_null()) {
    const JsonView prompt = model["prompts"][name.text()];
    if (prompt.is_null()) {
      fail("config_sentence_transformers.json has the default prompt '{}', which its prompts lack", name.text());
    }
    result.prompt = prompt.text();
  }
  return result;
}

}  // namespace milrun::tasks
