// What transformers knows of a tokenizer by its class alone.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace milrun::tasks {

/// Classes that treat their files alike.
enum class TokenizerFamily : std::uint8_t {
  kOther,
  kBert,
  kBertWords,  ///< They split words as BERT does, and add other special tokens.
  kBlenderbot,
  kBloom,
  kClip,
  kCohere,
  kDeberta,
  kGemma,
  kGpt2,
  kGptNeox,
  kLlama,
  kMbart,
  kMbart50,
  kMpnet,
  kNllb,
  kQwen,
  kRoberta,
  kT5,
  kWhisper,
  kXlnet,
};

/// Such as "gptneox", for both the class GPTNeoXTokenizerFast and the model type gpt_neox.
std::string short_class_name(std::string_view name);
TokenizerFamily family_of(std::string_view short_name);

/// From "bos_token" and so on to the token that has this role if no file names one.
std::map<std::string_view, std::string_view> default_roles(TokenizerFamily family);
bool pads_left_by_default(TokenizerFamily family);

}  // namespace milrun::tasks
