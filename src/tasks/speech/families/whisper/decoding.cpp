#include "tasks/speech/families/whisper/decoding.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <new>
#include <random>
#include <utility>

#include "tasks/speech/families/whisper/logits_processor.h"
#include "tasks/speech/transcript.h"

namespace milrun::tasks::whisper {
namespace {

// OpenAI's defaults.
constexpr double kTemperatures[] = {0, 0.2, 0.4, 0.6, 0.8, 1};
constexpr double kMostCompression = 2.4;
constexpr double kLeastLogProbability = -1;
constexpr double kMostNoSpeech = 0.6;
constexpr std::int64_t kMostTokens = 224;

double compression_ratio(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> compressed(size);
  if (compress(compressed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size()) != Z_OK) {
    throw std::bad_alloc();
  }
  return static_cast<double>(text.size()) / static_cast<double>(size);
}

std::string likeliest_language(const std::vector<float>& logits, const Vocabulary& vocabulary) {
  return std::ranges::max_element(vocabulary.languages, {}, [&](const auto& entry) { return logits[entry.second]; })
      ->first;
}

Hypothesis decode_at_temperature(TextDecoder& decoder, const Vocabulary& vocabulary, std::vector<std::int32_t> sequence,
                                 bool with_timestamps, double temperature) {
  Hypothesis result{.prefix = sequence};
  // The seed is fixed, so that the same audio gives the same text.
  std::mt19937 random(std::lround(temperature * 1000));
  double sum = 0;
  while (std::ssize(result.tokens) < kMostTokens && std::ssize(sequence) <= decoder.cache_capacity()) {
    const AllowedTokens allowed = allowed_after(result.tokens, with_timestamps, vocabulary);
    TextDecoder::Output output =
        decoder.predict_after(sequence, (allowed.text.end > 0 ? allowed.text : allowed.times).begin);
    constexpr float kNever = -std::numeric_limits<float>::infinity();
    for (const std::int32_t token : vocabulary.suppressed) output.logits[token] = kNever;
    if (result.tokens.empty() && vocabulary.space) output.logits[*vocabulary.space] = kNever;
    const SelectedToken selected = select_token(output.logits, allowed, temperature, random);
    sum += selected.log_probability;
    result.alignments.push_back(std::move(output.alignment));
    result.has_ended = selected.token == vocabulary.end;
    if (result.has_ended) break;
    sequence.push_back(selected.token);
    result.tokens.push_back(selected.token);
    if (!vocabulary.is_timestamp(selected.token)) ++result.text_tokens;
    result.probabilities.push_back(std::exp(selected.log_probability));
  }
  result.scores = {.temperature = temperature,
                   .avg_logprob = sum / static_cast<double>(result.tokens.size() + 1),
                   .compression_ratio = compression_ratio(one_line(vocabulary.bytes_of(result.tokens)))};
  return result;
}

}  // namespace

bool Hypothesis::is_silence() const {
  // For faint noise, Whisper is all but sure that nobody speaks, and yet writes a probable "you" or "Thank you."
  constexpr double kSureOfNoSpeech = 0.8;
  constexpr std::int64_t kFillerTokens = 3;
  if (scores.no_speech_prob > kSureOfNoSpeech && text_tokens <= kFillerTokens) return true;
  return scores.no_speech_prob > kMostNoSpeech && scores.avg_logprob < kLeastLogProbability;
}

bool Hypothesis::is_repetitive() const { return scores.compression_ratio > kMostCompression; }

std::string detect_language(TextDecoder& decoder, const Vocabulary& vocabulary) {
  return likeliest_language(decoder.predict_after({&vocabulary.start, 1}).logits, vocabulary);
}

Hypothesis decode_window(TextDecoder& decoder, const Vocabulary& vocabulary, const DecodingOptions& decoding) {
  std::vector<std::int32_t> sequence{vocabulary.start};
  std::vector<float> logits;
  std::string language = decoding.language;
  if (language.empty()) {
    logits = decoder.predict_after(sequence).logits;
    language = likeliest_language(logits, vocabulary);
  }
  if (!decoding.prompt.empty()) {
    sequence.insert(sequence.begin(), decoding.prompt.begin(), decoding.prompt.end());
    sequence.insert(sequence.begin(), vocabulary.previous);
  }
  if (logits.empty() || !decoding.prompt.empty()) logits = decoder.predict_after(sequence).logits;
  const double no_speech = probability_of(vocabulary.no_speech, logits);
  if (vocabulary.is_multilingual()) {
    sequence.push_back(vocabulary.languages.at(language));
    sequence.push_back(decoding.translate ? vocabulary.translate : vocabulary.transcribe);
  }
  if (!decoding.with_timestamps) sequence.push_back(vocabulary.no_timestamps);

  std::optional<Hypothesis> best;
  const auto rank = [](const Hypothesis& one) { return std::pair(!one.is_repetitive(), one.scores.avg_logprob); };
  for (const double temperature : kTemperatures) {
    Hypothesis next = decode_at_temperature(decoder, vocabulary, sequence, decoding.with_timestamps,
                                            decoding.temperature.value_or(temperature));
    next.language = language;
    next.scores.no_speech_prob = no_speech;
    const bool is_good = !next.is_repetitive() && next.scores.avg_logprob >= kLeastLogProbability;
    if (is_good || next.is_silence() || decoding.temperature) return next;
    if (!best || rank(next) > rank(*best)) best = std::move(next);
  }
  return std::move(*best);
}

}  // namespace milrun::tasks::whisper
