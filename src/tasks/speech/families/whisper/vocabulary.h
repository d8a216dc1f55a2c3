// Whisper's special tokens, found by name in the tokenizer and checked against the decoder's logits.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tasks/speech/transcriber.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks::whisper {

/// Ids run through the text tokens, the end of text, the other special tokens, and the timestamps.
struct Vocabulary {
  /// Throws unless the bundle's tokenizer fits a decoder with this many logits, of which the last are timestamps.
  Vocabulary(const SpeechBundle& bundle, std::int64_t logits, std::int64_t timestamps);

  bool is_multilingual() const { return !languages.empty(); }
  bool is_timestamp(TokenId token) const { return token >= first_timestamp; }
  /// Leaves out the timestamps.
  std::string bytes_of(std::span<const TokenId> tokens) const;

  Tokenizer tokenizer;
  TokenId size;
  TokenId end = 0;
  TokenId start = 0;
  TokenId translate = 0;
  TokenId transcribe = 0;
  TokenId previous = 0;
  TokenId no_speech = 0;
  TokenId no_timestamps = 0;
  TokenId first_timestamp = 0;
  std::optional<TokenId> space;
  std::map<std::string, TokenId> languages;  ///< By code. A model for English alone has none.
  TokenIds suppressed;                       ///< Text tokens that are no speech, such as brackets and notes.
};

}  // namespace milrun::tasks::whisper
