// The files that transformers keeps beside a vocabulary: tokenizer_config.json and its older companions.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "tasks/tokenizer/classes.h"
#include "tasks/tokenizer/files.h"

namespace milrun::tasks {

struct TokenizerSettings {
  /// A `given_class` replaces the one that the files name.
  TokenizerSettings(const std::filesystem::path& folder, std::string_view given_class);

  bool has_config() const { return !config.root().is_null(); }
  JsonView operator[](std::string_view key) const { return config[key]; }

  JsonDocument config;
  // A config with "added_tokens_decoder" supersedes these two, which then stay empty.
  JsonDocument special_tokens_map;
  JsonDocument added_tokens;

  std::string class_name;  ///< Such as "gptneox". Empty if nothing names one.
  TokenizerFamily family = TokenizerFamily::kOther;
};

/// Gives `parts` its added tokens and their roles: `own`, which are those of a tokenizer.json, and those of the
/// settings. The vocabulary and the normalizer must be there.
void add_tokens(Tokenizer::Parts& parts, const TokenizerSettings& settings, std::vector<AddedToken> own = {});

/// These throw if there is no such token.
TokenId id_of(const Tokenizer::Parts& parts, std::string_view token);
TokenId id_of_role(const Tokenizer::Parts& parts, std::string_view role);

/// BERT's normalizer, with the settings' choices of case, accents and Chinese characters.
Normalizer bert_normalizer(const TokenizerSettings& settings, bool lowercase_by_default, bool clean_text = true);
/// CLIP's class turns the marks at the ends of words into spaces.
Decoder clip_decoder();

}  // namespace milrun::tasks
