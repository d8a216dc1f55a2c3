// Reads a tokenizer's files into its parts.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "tasks/tokenizer/added_tokens.h"
#include "tasks/tokenizer/components.h"
#include "tasks/tokenizer/word_models.h"

namespace milrun::tasks {

struct Tokenizer::Parts {
  std::filesystem::path path;
  Vocabulary vocabulary;
  Vocabulary added;
  std::set<TokenId> special_ids;

  // In the order in which they work on a text.
  AddedTokenFinder before_normalizing;
  Normalizer normalize;
  AddedTokenFinder after_normalizing;
  PreTokenizer split;
  WordModel encode_word;
  PostProcessor post_processor;
  Decoder decode;

  std::map<std::string, std::string, std::less<>> roles;
  std::string chat_template;
  bool finds_special_tokens = true;  ///< In a text.
  bool pads_left = false;
  bool truncates_left = false;
};

std::shared_ptr<const Tokenizer::Parts> read_tokenizer(const std::filesystem::path& path,
                                                       std::string_view tokenizer_class);

/// Reads the four stages around the model from an object that is laid out as a tokenizer.json.
void read_stages(Tokenizer::Parts& parts, JsonView json);

}  // namespace milrun::tasks
