#include "tasks/speech/families/qwen/chat.h"

#include <algorithm>

#include "core/error.h"
#include "tasks/common/model_io.h"
#include "tasks/speech/languages.h"
#include "tasks/speech/transcript.h"
#include "tasks/tokenizer/lookup.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks::qwen {
namespace {

/// Where the bundle's own client takes it from.
constexpr const char* kTokenizerRepository = "aufklarer/Qwen3-ASR-0.6B-MLX-4bit";

constexpr std::size_t kRepeats = 20;
constexpr double kMostRepeatsInSecond = 5;
constexpr std::size_t kLongestPattern = 20;

/// How many times in a row `text` starts with its first `length` characters.
std::size_t count_repeats(std::u32string_view text, std::size_t length) {
  if (length > text.size()) return 0;
  return (std::mismatch(text.begin() + length, text.end(), text.begin()).first - text.begin()) / length;
}

std::u32string collapse(std::u32string_view text, std::size_t longest_pattern, std::size_t least_repeats) {
  std::u32string result;
  while (!text.empty()) {
    std::size_t length = 1;
    while (length <= longest_pattern && count_repeats(text, length) < least_repeats) ++length;
    const bool is_found = length <= longest_pattern;
    result += text.substr(0, is_found ? length : 1);
    text.remove_prefix(is_found ? length * count_repeats(text, length) : 1);
  }
  return result;
}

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

std::string language_of(std::string_view header) {
  constexpr std::string_view kLabel = "language ";
  const std::size_t at = header.find(kLabel);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(at + kLabel.size());
  return language_code(one_line(header.substr(0, header.find('\n'))));
}

std::string collapse_repeats(std::string_view text, double seconds) {
  const std::size_t repeats = std::max(kRepeats, static_cast<std::size_t>(seconds * kMostRepeatsInSecond));
  std::u32string characters;
  for (std::size_t at = 0; at < text.size();) characters += next_character(text, at);
  std::string result;
  for (const char32_t character : collapse(collapse(characters, 1, repeats + 1), kLongestPattern, repeats)) {
    append_character(result, character);
  }
  return result;
}

}  // namespace milrun::tasks::qwen
