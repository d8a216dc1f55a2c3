// The decode loop for one prompt: it runs the model, processes the logits, samples a token and detokenizes it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/language/generation_config.h"
#include "tasks/language/language_model.h"
#include "tasks/language/sampler.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks {

/// The continuation of one prompt, made a token at a time. It belongs to one caller.
class Generation {
 public:
  struct Prompt {
    TokenIds ids;
    std::set<TokenId> end_tokens;
    bool is_chat = false;  ///< The text then starts afresh, and does not go on from the prompt's last word.
  };

  /// Throws if the prompt is empty, or longer than the context.
  Generation(LanguageModel model, const Tokenizer& tokenizer, Prompt prompt, Decoding decoding);

  /// Makes one token, and returns the whole characters that it adds. Text that may begin a stop text is held back.
  /// Nothing once it has finished. After a call that throws, the next one tries the same token again.
  std::optional<std::string> next(const std::function<bool()>& cancelled = {});

  const TokenIds& prompt() const { return prompt_.ids; }
  /// With the end token, if one came.
  std::span<const TokenId> tokens() const { return std::span(ids_).subspan(prompt_.ids.size()); }
  std::string_view text() const { return std::string_view(text_).substr(0, released_); }
  /// "stop" for an end token or a stop text, "length" for `max_tokens`, and "context" if that is full. Empty until it
  /// has finished.
  std::string_view finish_reason() const { return finish_; }

 private:
  void add_token(TokenId token);
  void truncate_at_stop_text();
  size_t held_back() const;

  LanguageModel model_;
  Prompt prompt_;
  Decoding decoding_;
  TokenSampler sampler_;
  TextStream stream_;
  std::optional<State> state_;
  TokenIds ids_;  ///< The prompt's, and then the new ones.
  std::string text_;
  size_t released_ = 0;
  std::string_view finish_;
};

}  // namespace milrun::tasks
