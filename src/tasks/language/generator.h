// Text generation: opens a language model with its tokenizer, chat template and generation_config.json.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "tasks/language/chat_template.h"
#include "tasks/language/generation.h"

namespace milrun::tasks {

/// A stateful language model with its tokenizer. Any number of threads may use it.
class TextGenerator {
 public:
  /// `name` is a model or a folder with one, on disk or on the Hub. An empty `tokenizer` leaves it to `find_tokenizer`.
  static TextGenerator open(const std::string& name, const Options& options, const std::string& tokenizer,
                            const std::string& tokenizer_class);

  /// Throws what would be thrown for every prompt with these options.
  void check(const GenerateOptions& options) const { config_.decoding_for(options, 0); }

  std::int64_t context() const { return model_.context(); }
  bool has_chat_template() const { return !tokenizer_.chat_template().empty(); }
  /// Throws if there is no template, or it cannot be run on these messages.
  std::string chat_prompt(std::span<const ChatMessage> messages) const;

  Generation continue_text(std::string_view text, const GenerateOptions& options) const;
  Generation answer(std::span<const ChatMessage> messages, const GenerateOptions& options) const;

 private:
  TextGenerator(LanguageModel model, Tokenizer tokenizer, std::set<TokenId> end_tokens, GenerationConfig config)
      : model_(std::move(model)),
        tokenizer_(std::move(tokenizer)),
        end_tokens_(std::move(end_tokens)),
        config_(std::move(config)) {}

  Generation start(Generation::Prompt prompt, const GenerateOptions& options) const;

  LanguageModel model_;
  Tokenizer tokenizer_;
  std::set<TokenId> end_tokens_;
  GenerationConfig config_;
};

}  // namespace milrun::tasks
