// The chat that Qwen3-ASR's audio is set in.
#pragma once

#include <string>

#include "tasks/speech/transcriber.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks::qwen {

/// The tokens on each side of the audio's embeddings.
struct Prompt {
  TokenIds before;
  TokenIds after;
};

class Chat {
 public:
  explicit Chat(const SpeechBundle& bundle);

  /// `language` is a code. If it is empty, the model writes the language and then `text_start` itself.
  Prompt prompt(const std::string& context, const std::string& language) const;

  bool is_end(TokenId token) const { return token == turn_end_ || token == document_end_; }
  TokenId text_start() const { return text_start_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  TokenId require(std::string_view token) const;

  Tokenizer tokenizer_;
  TokenId document_end_;
  TokenId turn_start_;
  TokenId turn_end_;
  TokenId audio_start_;
  TokenId audio_end_;
  TokenId text_start_;
};

}  // namespace milrun::tasks::qwen
