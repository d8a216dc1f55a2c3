// Spelling to IPA with CharsiuG2P's ByT5, or text to text with an encoder and a decoder that have a tokenizer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tasks/text/encoder_decoder.h"

namespace milrun::tasks {

struct PhonemizeOptions {
  std::string language;  ///< Empty means eng-us, or for a model with a tokenizer that nothing goes before the text.
  std::int64_t max_tokens = 0;  ///< For each word. 0 leaves it to the model's files, or the decoder's length.
  bool use_generation_config = true;
};

struct Phonemes {
  std::string text;
  TokenIds tokens;
  bool finished = true;  ///< False if the limit on tokens came before the end.
};

/// Any number of threads may use it.
class Phonemizer {
 public:
  explicit Phonemizer(const TextBundle& bundle);

  /// Throws what `phonemize` would throw for every text. Returns a warning, or nothing.
  std::string check(const PhonemizeOptions& options) const;
  /// With a language, each word is read alone, and their results are joined by spaces.
  Phonemes phonemize(std::string_view text, const PhonemizeOptions& options, const Cancelled& cancelled = {}) const;

 private:
  Phonemizer(const TextBundle& bundle, const ModelFolder& folder);

  Decoding decoding_for(const PhonemizeOptions& options) const;
  TokenIds encode(std::string_view prefix, std::string_view text) const;
  std::string decode(const TokenIds& ids) const;

  EncoderDecoder model_;
  std::optional<Tokenizer> tokenizer_;  ///< None if the tokens are bytes.
  bool truncate_;
};

}  // namespace milrun::tasks
