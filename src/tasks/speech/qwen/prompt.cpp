#include "tasks/speech/qwen/prompt.h"

#include "core/error.h"
#include "tasks/parts.h"
#include "tasks/speech/languages.h"
#include "tasks/tokenizer/lookup.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks::qwen {
namespace {

/// Where the bundle's own client takes it from.
constexpr const char* kTokenizerRepository = "aufklarer/Qwen3-ASR-0.6B-MLX-4bit";

}  // namespace

Chat::Chat(const SpeechBundle& bundle)
    : tokenizer_(find_tokenizer({bundle.tokenizer, bundle.folder, {}, kTokenizerRepository, "qwen2"})),
      document_end_(require("<|endoftext|>")),
      turn_start_(require("<|im_start|>")),
      turn_end_(require("<|im_end|>")),
      audio_start_(require("<|audio_start|>")),
      audio_end_(require("<|audio_end|>")),
      text_start_(require("<asr_text>")) {}

TokenId Chat::require(std::string_view token) const {
  if (const std::optional<TokenId> id = tokenizer_.find(token)) return *id;
  fail("{} has no token {}; give Qwen3-ASR's tokenizer, with its tokenizer_config.json, as in --tokenizer hf:{}",
       tokenizer_.path().string(), token, kTokenizerRepository);
}

Prompt Chat::prompt(const std::string& context, const std::string& language) const {
  at_place("the prompt", [&] { require_utf8(context); });
  const auto add = [&](TokenIds& ids, TokenId marker, const std::string& text) {
    ids.push_back(marker);
    for (const TokenId id : tokenizer_.encode_plain(text)) ids.push_back(id);
  };
  Prompt prompt;
  add(prompt.before, turn_start_, "system\n" + context);
  add(prompt.before, turn_end_, "\n");
  add(prompt.before, turn_start_, "user\n");
  prompt.before.push_back(audio_start_);
  prompt.after.push_back(audio_end_);
  add(prompt.after, turn_end_, "\n");
  add(prompt.after, turn_start_, language.empty() ? "assistant\n" : "assistant\nlanguage " + language_name(language));
  if (!language.empty()) prompt.after.push_back(text_start_);
  return prompt;
}

}  // namespace milrun::tasks::qwen
