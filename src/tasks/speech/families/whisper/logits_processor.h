// Selects the next token under the timestamp rules of OpenAI's decoder. The rules always allow one range of text ids
// and one of timestamps, so no logit has to be masked.
#pragma once

#include <cstdint>
#include <random>
#include <span>

#include "tasks/speech/families/whisper/vocabulary.h"

namespace milrun::tasks::whisper {

/// The ids from `begin` up to `end`.
struct IdRange {
  std::int32_t begin = 0;
  std::int32_t end = 0;
};

struct AllowedTokens {
  IdRange text;  ///< The end of text is its last id, where that is allowed.
  IdRange times;
};

/// What may follow the tokens chosen so far. With timestamps, each segment lies between two, and they never go back.
AllowedTokens allowed_after(std::span<const std::int32_t> chosen, bool with_timestamps, const Vocabulary& vocabulary);

struct SelectedToken {
  std::int32_t token;
  double log_probability;  ///< Among the allowed tokens, and at a temperature of 1.
};

/// A timestamp wins if all of them together are likelier than any other one token. A temperature of 0 is greedy.
SelectedToken select_token(std::span<const float> logits, AllowedTokens allowed, double temperature,
                           std::mt19937& random);

/// The softmax of all the logits, at one id.
double probability_of(std::int32_t token, std::span<const float> logits);

}  // namespace milrun::tasks::whisper
