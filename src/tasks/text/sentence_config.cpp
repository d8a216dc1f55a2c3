#include "tasks/text/sentence_config.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include "core/error.h"
#include "tasks/hub/sidecars.h"

namespace milrun::tasks {
namespace {

std::filesystem::path folder_of(JsonView module) {
  std::filesystem::path folder = module["path"].text_or("");
  if (folder.is_absolute() || std::ranges::find(folder, "..") != folder.end()) {
    fail("modules.json names the folder '{}', which is outside the model's", folder.string());
  }
  return folder;
}

void read_pooling(SentenceConfig& result, std::span<const ModelFolder> folders, const std::string& file) {
  constexpr size_t kMostModes = 16;
  const JsonDocument config = read_sidecar(folders, file);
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

struct ModulePaths {
  std::filesystem::path transformer;
  std::filesystem::path pooling = "1_Pooling";
};

ModulePaths read_modules(SentenceConfig& result, std::span<const ModelFolder> folders, JsonView modules) {
  ModulePaths paths;
  std::optional<std::filesystem::path> last_dense;
  if (!modules.is_null()) result.normalize = false;
  for (const JsonView& module : modules.elements()) {
    const std::string_view type = module["type"].text_or("");
    const std::string_view name = type.substr(type.rfind('.') + 1);
    if (name == "Transformer") {
      paths.transformer = folder_of(module);
    } else if (name == "Pooling") {
      paths.pooling = folder_of(module);
    } else if (name == "Normalize") {
      result.normalize = true;
    } else if (name == "Dense") {
      result.unsupported = "modules.json lists a dense layer, which the model lacks";
      last_dense = folder_of(module);
    } else if (name != "Dropout") {
      result.unsupported = fmt::format("modules.json lists the module '{}', which the model lacks", type);
    }
  }
  if (last_dense && !last_dense->empty())
    result.dense_width = read_sidecar(folders, *last_dense / "config.json")["out_features"].integer_or(0);
  return paths;
}

void read_transformer(SentenceConfig& result, std::span<const ModelFolder> folders, const std::filesystem::path& path) {
  // Early versions named the file after the architecture.
  for (const char* kind : {"bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"}) {
    const std::string file = path / fmt::format("sentence_{}_config.json", kind);
    const JsonDocument config = read_sidecar(folders, file);
    if (config.root().is_null()) continue;
    result.lower_case = config["do_lower_case"].flag_or(false);
    if (!config["max_seq_length"].is_null()) result.max_tokens = limit_of(config["max_seq_length"]);
    for (const JsonView other : {config["tokenizer_args"], config["processor_kwargs"], config["processing_kwargs"],
                                 config["modality_config"]["message"]}) {
      for (const JsonView argument : other.members()) {
        constexpr std::string_view kForLoading[] = {"cache_dir", "local_files_only",  "revision",
                                                    "token",     "trust_remote_code", "use_fast"};
        if (argument.key() == "model_max_length") {
          if (config["max_seq_length"].is_null()) result.max_tokens = limit_of(argument);
        } else if (std::ranges::count(kForLoading, argument.key()) == 0) {
          fail(
              "{} sets '{}' in '{}', which changes the tokens and is not supported; remove it from a copy of the "
              "folder to go without",
              file, argument.key(), other.key());
        }
      }
    }
    return;
  }
}

}  // namespace

std::vector<std::string_view> pooling_names(JsonView config) {
  std::vector<std::string_view> names;
  if (const JsonView modes = config["pooling_mode"]; !modes.is_null()) {
    for (const JsonView mode : modes.as_list()) {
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

SentenceConfig SentenceConfig::read(std::span<const ModelFolder> folders) {
  SentenceConfig result;
  const JsonDocument modules = read_sidecar(folders, "modules.json");
  const ModulePaths paths = read_modules(result, folders, modules.root());
  read_pooling(result, folders, paths.pooling / "config.json");
  // Since version 5.4 the tokenizer keeps the limit.
  if (!modules.root().is_null())
    result.max_tokens = limit_of(read_sidecar(folders, "tokenizer_config.json")["model_max_length"]);
  read_transformer(result, folders, paths.transformer);

  const JsonDocument model = read_sidecar(folders, "config_sentence_transformers.json");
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
