#include "tasks/speech/families/whisper/hallucination.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "tasks/speech/families/whisper/logits_processor.h"

namespace milrun::tasks::whisper {
namespace {

/// The log probabilities of the first `count` tokens of text. Suppressed tokens compete too: for a sound that is no
/// speech, the model would rather write "[Music]", and the token chosen instead is improbable.
std::vector<double> score_text(const Hypothesis& hypothesis, std::int64_t count, TextDecoder& decoder,
                               const Vocabulary& vocabulary) {
  std::vector<double> scores;
  std::vector<std::int32_t> sequence = hypothesis.prefix;
  for (const std::int32_t token : hypothesis.tokens) {
    if (std::ssize(scores) == count) break;
    if (!vocabulary.is_timestamp(token)) {
      const std::vector<float> logits = decoder.predict_after(sequence).logits;
      scores.push_back(std::log(probability_of(token, std::span(logits).first(vocabulary.end + 1))));
    }
    sequence.push_back(token);
  }
  return scores;
}

double sum_of(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

}  // namespace

bool is_hallucination(const Hypothesis& hypothesis, TextDecoder& decoder, const Vocabulary& vocabulary,
                      FunctionRef<Tensor()> encoded_silence) {
  const std::int64_t count = hypothesis.text_tokens;
  constexpr std::int64_t kLongText = 32;  // A longer hallucination repeats itself or needs a fallback.
  if (count == 0 || (count > kLongText && hypothesis.scores.temperature == 0 && !hypothesis.is_repetitive()))
    return false;
  // The comparison takes as long as the decoding, so a text that the model was sure of is spared it.
  constexpr std::int64_t kShortText = 8;
  std::vector<double> scores = score_text(hypothesis, count <= kShortText ? count : 1, decoder, vocabulary);
  // The model can be sure of a stock phrase, and at the same time that nobody speaks. So the text is penalised by twice
  // the log odds of no speech.
  const double no_speech = std::clamp(hypothesis.scores.no_speech_prob, 0.5, 0.99);
  const double no_speech_penalty = 2 * std::log(no_speech / (1 - no_speech));
  if (sum_of(scores) - no_speech_penalty > std::log(count <= kShortText ? 0.6 : 0.15)) return false;
  if (count > kShortText) scores = score_text(hypothesis, count, decoder, vocabulary);

  decoder.set_encoder_output(encoded_silence());
  const double log_likelihood_ratio = sum_of(scores) - sum_of(score_text(hypothesis, count, decoder, vocabulary));
  // The audio raises the log probability of a spoken token by about 2, and that of a hallucinated one by next to
  // nothing. The less likely the first token was, the more gain is asked for.
  constexpr double kLeastGain = 0.2;
  return log_likelihood_ratio <
         kLeastGain * static_cast<double>(std::max<std::int64_t>(count - 4, 0)) - scores[0] + no_speech_penalty;
}

}  // namespace milrun::tasks::whisper
