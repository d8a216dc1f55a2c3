// Decodes one window of encoded audio to tokens, with language detection and OpenAI's temperature fallback.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tasks/speech/families/whisper/decoder.h"
#include "tasks/speech/families/whisper/vocabulary.h"
#include "tasks/speech/transcript.h"

namespace milrun::tasks::whisper {

struct DecodingOptions {
  std::vector<std::int32_t> prompt;
  std::string language;  ///< Empty detects it.
  bool translate = false;
  bool with_timestamps = true;
  std::optional<double> temperature;
};

struct Hypothesis {
  std::vector<std::int32_t> prefix;  ///< The prompt and the task, which `tokens` follow.
  std::vector<std::int32_t> tokens;  ///< Text and timestamps, without the end of text.
  std::int64_t text_tokens = 0;
  std::vector<double> probabilities;
  /// The decoder's attention as it chose each token, and the end of text.
  std::vector<std::vector<float>> alignments;
  bool has_ended = false;  ///< False if it ran out of room.
  std::string language;
  WindowScores scores;

  bool is_silence() const;
  bool is_repetitive() const;
  bool lacked_room() const { return !has_ended && !is_repetitive() && !is_silence(); }
};

/// The code of the language that the model takes its window for.
std::string detect_language(TextDecoder& decoder, const Vocabulary& vocabulary);

/// Decodes greedily, and then at rising temperatures for as long as the result is improbable or repeats itself.
Hypothesis decode_window(TextDecoder& decoder, const Vocabulary& vocabulary, const DecodingOptions& decoding);

}  // namespace milrun::tasks::whisper
