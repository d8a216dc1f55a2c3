// The chat in which Qwen3-ASR is given its audio, and its reply, such as "language English<asr_text>The transcript."
#pragma once

#include <string>
#include <string_view>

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

/// The code of the language in what comes before <asr_text>. Empty for "language None", which means no speech.
std::string language_of(std::string_view header);

/// Undoes repetition loops. A character, or a pattern of up to 20, is kept once if it repeats at least 20 times and
/// more often than could be spoken in `seconds`.
std::string collapse_repeats(std::string_view text, double seconds);

}  // namespace milrun::tasks::qwen
