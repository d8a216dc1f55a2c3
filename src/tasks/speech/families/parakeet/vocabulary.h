// Parakeet's SentencePiece vocabulary, which its bundles keep as JSON.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tasks/speech/transcriber.h"

namespace milrun::tasks::parakeet {

struct Vocabulary {
  /// The bundle's tokenizer if it names one, or else its parakeet_vocab.json.
  explicit Vocabulary(const SpeechBundle& bundle);

  /// The id after the last piece.
  std::int32_t blank() const { return static_cast<std::int32_t>(texts.size()); }

  std::filesystem::path path;
  std::vector<std::string> texts;  ///< The bytes that each id adds. Control tokens add none.
};

}  // namespace milrun::tasks::parakeet
