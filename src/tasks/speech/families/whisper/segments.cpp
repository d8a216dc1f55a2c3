#include "tasks/speech/families/whisper/segments.h"

#include <utf8proc.h>
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

namespace milrun::tasks::whisper {
namespace {

std::vector<float> medians_of(std::span<const float> row) {
  constexpr std::int64_t kReach = 3;
  std::vector<float> medians(row.size());
  for (std::int64_t at = 0; at < std::ssize(row); ++at) {
    std::array<float, 2 * kReach + 1> near{};
    for (std::int64_t i = 0; i < std::ssize(near); ++i) {
      const float value = row[std::clamp<std::int64_t>(at + i - kReach, 0, std::ssize(row) - 1)];
      near[i] = std::isfinite(value) ? value : 0;
    }
    std::ranges::nth_element(near, near.begin() + kReach);
    medians[at] = near[kReach];
  }
  return medians;
}

/// The frame at which each token starts, by dynamic time warping. `attention` has a row for each token, at least one,
/// and only the first `frames` of a row count.
std::vector<std::int64_t> align(std::span<const std::vector<float>> attention, std::int64_t frames) {
  frames = std::clamp<std::int64_t>(frames, 1, std::ssize(attention[0]));
  std::vector<std::vector<float>> gains;
  gains.reserve(attention.size());
  for (const std::vector<float>& row : attention) gains.push_back(medians_of(std::span(row).first(frames)));

  // Each cell becomes the most attention that a path to it can gather. A path advances by a token, a frame or both.
  constexpr float kNone = -std::numeric_limits<float>::infinity();
  const auto at = [&](std::int64_t token, std::int64_t frame) {
    return token < 0 || frame < 0 ? kNone : gains[token][frame];
  };
  for (std::int64_t token = 0; token < std::ssize(gains); ++token) {
    for (std::int64_t frame = token == 0 ? 1 : 0; frame < frames; ++frame) {
      gains[token][frame] += std::max({at(token - 1, frame - 1), at(token - 1, frame), at(token, frame - 1)});
    }
  }

  std::vector<std::int64_t> starts(gains.size());
  std::int64_t frame = frames - 1;
  for (std::int64_t token = std::ssize(gains) - 1; token > 0; --token) {
    while (at(token, frame - 1) > std::max(at(token - 1, frame - 1), at(token - 1, frame))) --frame;
    starts[token] = frame;
    if (at(token - 1, frame - 1) > at(token - 1, frame)) --frame;
  }
  return starts;
}

bool is_written_without_spaces(std::string_view language) {
  constexpr std::string_view kLanguages[] = {"ja", "lo", "my", "th", "yue", "zh"};
  return std::ranges::find(kLanguages, language) != std::end(kLanguages);
}

/// The first letter of the Unicode category that `text` starts with, or 0 if it starts inside a character.
char first_category(std::string_view text) {
  utf8proc_int32_t point = 0;
  const auto length =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &point);
  return length > 0 ? utf8proc_category_string(point)[0] : '\0';
}

/// The segment's text is that of the hypothesis from token `first` on, and `starts` has the time of each token.
std::vector<SpokenWord> find_words(const Segment& segment, std::size_t first, const std::vector<double>& starts,
                                   const Hypothesis& hypothesis, const Vocabulary& vocabulary) {
  const bool has_spaces = !is_written_without_spaces(hypothesis.language);
  std::vector<SpokenWord> words;
  std::string_view rest = segment.text;
  int count = 0;
  for (std::size_t at = first; at < first + segment.tokens.size(); ++at) {
    const char category = first_category(rest);
    const bool is_letter = category != '\0' && category != 'P' && category != 'M';
    if (words.empty() || rest.starts_with(' ') || (!has_spaces && is_letter)) {
      words.push_back({.start = starts[at], .end = starts[at]});
      count = 0;
    }
    const std::string piece = vocabulary.bytes_of({&hypothesis.tokens[at], 1});
    SpokenWord& word = words.back();
    word.text += piece;
    word.probability += (hypothesis.probabilities[at] - word.probability) / ++count;
    // Punctuation takes the time of the pause after a word. "'s" does not.
    if (category != 'P' || (piece.size() > 1 && first_category(rest.substr(1)) == 'L')) {
      word.end = starts[std::min(at + 1, starts.size() - 1)];
    }
    rest.remove_prefix(piece.size());
  }
  return words;
}

/// `firsts` has the position of each segment's first token.
void add_words(Segments& segments, const std::vector<std::size_t>& firsts, const Hypothesis& hypothesis,
               const Vocabulary& vocabulary, const WindowPlace& place) {
  // One more token is aligned, to absorb the audio after the last word. Audio that the next window covers again is left
  // out.
  const std::size_t count =
      std::min(firsts.back() + segments.complete.back().tokens.size() + 1, hypothesis.alignments.size());
  const std::int64_t frames = std::min<std::int64_t>(std::llround(place.seconds / place.frame_seconds),
                                                     segments.resume_frame.value_or(INT64_MAX));
  std::vector<double> starts;
  starts.reserve(count);
  for (const std::int64_t frame : align(std::span(hypothesis.alignments).first(count), frames)) {
    starts.push_back(place.start + static_cast<double>(frame) * place.frame_seconds);
  }
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    Segment& segment = segments.complete[i];
    segment.words = find_words(segment, firsts[i], starts, hypothesis, vocabulary);
  }
}

/// Alignment gives the first and the last word the music or noise beside them too, so they are limited to a plausible
/// length.
void shorten_outer_words(std::vector<SpokenWord>& words) {
  const auto longest = [](const SpokenWord& word) { return 0.7 + 0.1 * static_cast<double>(word.text.size()); };
  words.front().start = std::max(words.front().start, words.front().end - longest(words.front()));
  words.back().end = std::min(words.back().end, words.back().start + longest(words.back()));
}

/// Timestamps are more exact than aligned words, unless they stretch the segment over audio that is no speech.
void correct_by_words(Segment& segment) {
  constexpr double kMostSlack = 1.5;
  constexpr double kShortestToken = 0.08;
  const double start = segment.words.front().start;
  const double end = segment.words.back().end;
  const bool is_plausible = std::min(end, segment.end) - std::max(start, segment.start) >=
                            kShortestToken * static_cast<double>(segment.tokens.size());
  if (is_plausible && start > segment.start + kMostSlack) segment.start = start;
  if (is_plausible && end < segment.end - kMostSlack) segment.end = end;
}

}  // namespace

Segments find_segments(const Hypothesis& hypothesis, const Vocabulary& vocabulary, const WindowPlace& place,
                       bool wants_words) {
  const std::vector<std::int32_t>& tokens = hypothesis.tokens;
  const auto is_timestamp = [&](std::int32_t token) { return vocabulary.is_timestamp(token); };
  const auto time_of = [&](std::int32_t token) {
    return place.start + std::min((token - vocabulary.first_timestamp) * place.frame_seconds, place.seconds);
  };

  Segments result;
  std::vector<std::size_t> firsts;
  for (auto first = tokens.begin(); (first = std::find_if_not(first, tokens.end(), is_timestamp)) != tokens.end();) {
    const auto last = std::find_if(first, tokens.end(), is_timestamp);
    const bool is_closed = last != tokens.end();
    if (!is_closed && result.resume_frame) break;
    Segment segment{.start = first == tokens.begin() ? place.start : time_of(first[-1]),
                    .end = is_closed ? time_of(*last) : place.start + place.seconds,
                    .tokens = {first, last},
                    .scores = hypothesis.scores};
    segment.text = vocabulary.bytes_of(segment.tokens);
    result.end = segment.end;
    firsts.push_back(first - tokens.begin());
    result.complete.push_back(std::move(segment));
    // A closing timestamp and then the end of text mean that the rest of the window has no speech.
    const bool is_final = !is_closed || (last + 1 == tokens.end() && hypothesis.has_ended);
    result.resume_frame = is_final ? std::nullopt : std::optional<std::int64_t>(*last - vocabulary.first_timestamp);
    first = last;
  }
  if (firsts.empty() || hypothesis.alignments[0].empty()) return result;
  add_words(result, firsts, hypothesis, vocabulary, place);
  for (Segment& segment : result.complete) {
    shorten_outer_words(segment.words);
    if (wants_words) {
      segment.start = segment.words.front().start;
      segment.end = segment.words.back().end;
    } else {
      correct_by_words(segment);
    }
  }
  result.end = std::max(result.end, result.complete.back().words.back().end);
  return result;
}

}  // namespace milrun::tasks::whisper
