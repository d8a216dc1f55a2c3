// Parakeet's timed tokens, and how they are gathered into words and sentences.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "tasks/speech/transcript.h"

namespace milrun::tasks::parakeet {

/// The samples in one frame of the encoder: 80 ms.
inline constexpr std::int64_t kFrameSamples = 1280;

struct Token {
  bool is_spoken() const { return text.find_first_not_of(".,?!:;") != std::string_view::npos; }

  std::int32_t id = 0;
  std::string_view text;   ///< With a space first if it starts a word. The vocabulary holds it.
  std::int64_t frame = 0;  ///< From the recording's start.
  std::int32_t frames = 0;
  float probability = 0;
};

/// Gathers tokens into words, and words into sentences.
class Sentences {
 public:
  explicit Sentences(FunctionRef<void(Segment)> emit) : emit_(emit) {}

  void add(const Token& token);
  /// Emits the sentence so far.
  void finish();

 private:
  FunctionRef<void(Segment)> emit_;
  Segment segment_;
  int word_tokens_ = 0;
  double latest_start_ = 0;
};

}  // namespace milrun::tasks::parakeet
