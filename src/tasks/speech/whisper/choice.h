// Which token comes next, by the rules of OpenAI's decoder.
#pragma once

#include <cstdint>
#include <random>
#include <span>

#include "tasks/speech/whisper/vocabulary.h"

namespace milrun::tasks::whisper {

/// The ids from `begin` up to `end`.
struct IdRange {
  std::int32_t begin = 0;
  std::int32_t end = 0;
};

struct Allowed {
  IdRange text;  ///< The end of text is its last id, where that is allowed.
  IdRange times;
};

/// What may follow the tokens chosen so far. With timestamps, each segment lies between two, and they never go back.
Allowed allowed_after(std::span<const std::int32_t> chosen, bool is_timed, const Vocabulary& vocabulary);

struct Choice {
  std::int32_t token;
  double log_probability;  ///< Among the allowed tokens, and at a temperature of 1.
};

/// A timestamp wins if all of them together are likelier than any other one token. A temperature of 0 is greedy.
Choice choose(std::span<const float> logits, Allowed allowed, double temperature, std::mt19937& random);

/// The softmax of all the logits, at one id.
double probability_of(std::int32_t token, std::span<const float> logits);

}  // namespace milrun::tasks::whisper
