#include "tasks/speech/whisper/segments.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "tasks/speech/whisper/alignment.h"

namespace milrun::tasks::whisper {
namespace {

bool is_written_without_spaces(std::string_view language) {
  constexpr std::string_view kLanguages[] = {"ja", "lo", "my", "th", "yue", "zh"};
  return std::ranges::find(kLanguages, language) != std::end(kLanguages);
}

/// Whether `rest`, which starts at a token, starts a word. Punctuation and marks stay with what they follow.
bool starts_word(std::string_view rest, bool has_spaces) {
  if (rest.starts_with(' ') || has_spaces) return rest.starts_with(' ');
  utf8proc_int32_t point = 0;
  if (utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(rest.data()), std::ssize(rest), &point) <= 0)
    return false;
  const char kind = utf8proc_category_string(point)[0];
  return kind != 'P' && kind != 'M';
}

/// The segment's text is that of the hypothesis from token `first` on, and `starts` has the time of each token.
std::vector<SpokenWord> find_words(const Segment& segment, std::size_t first, const std::vector<double>& starts,
                                   const Hypothesis& hypothesis, const Vocabulary& vocabulary, bool has_spaces) {
  std::vector<SpokenWord> words;
  std::string_view rest = segment.text;
  int count = 0;
  for (std::size_t at = first; at < first + segment.tokens.size(); ++at) {
    if (words.empty() || starts_word(rest, has_spaces)) {
      words.push_back({.start = starts[at]});
      count = 0;
    }
    const std::string piece = vocabulary.bytes_of({&hypothesis.tokens[at], 1});
    rest.remove_prefix(piece.size());
    SpokenWord& word = words.back();
    word.text += piece;
    word.probability += (hypothesis.probabilities[at] - word.probability) / ++count;
    word.end = starts[std::min(at + 1, starts.size() - 1)];
  }
  return words;
}

std::vector<double> token_starts(const Hypothesis& hypothesis, const WindowPlace& place) {
  if (hypothesis.alignments.empty() || hypothesis.alignments[0].empty()) return {};
  std::vector<double> starts;
  const auto frames = static_cast<std::int64_t>(place.seconds / place.frame_seconds);
  for (const std::int64_t frame : align(hypothesis.alignments, frames)) {
    starts.push_back(place.start + static_cast<double>(frame) * place.frame_seconds);
  }
  return starts;
}

}  // namespace

Segments find_segments(const Hypothesis& hypothesis, const Vocabulary& vocabulary, const WindowPlace& place) {
  const std::vector<std::int32_t>& tokens = hypothesis.tokens;
  const std::vector<double> starts = token_starts(hypothesis, place);
  const auto is_time = [&](std::int32_t token) { return vocabulary.is_time(token); };
  const auto time_of = [&](std::int32_t token) {
    return place.start + std::min((token - vocabulary.first_time) * place.frame_seconds, place.seconds);
  };

  Segments result;
  for (auto first = tokens.begin(); (first = std::find_if_not(first, tokens.end(), is_time)) != tokens.end();) {
    const auto last = std::find_if(first, tokens.end(), is_time);
    const bool is_closed = last != tokens.end();
    if (!is_closed && result.resume_frame) break;
    Segment segment{.start = first == tokens.begin() ? place.start : time_of(first[-1]),
                    .end = is_closed ? time_of(*last) : place.start + place.seconds,
                    .tokens = {first, last},
                    .scores = hypothesis.scores};
    segment.text = vocabulary.bytes_of(segment.tokens);
    if (!starts.empty()) {
      segment.words = find_words(segment, first - tokens.begin(), starts, hypothesis, vocabulary,
                                 !is_written_without_spaces(hypothesis.language));
      segment.start = segment.words.front().start;
      segment.end = segment.words.back().end;
    }
    result.whole.push_back(std::move(segment));
    // A closing timestamp and then the end of text mean that the rest of the window has no speech.
    const bool is_final = !is_closed || (last + 1 == tokens.end() && hypothesis.has_ended);
    result.resume_frame = is_final ? std::nullopt : std::optional<std::int64_t>(*last - vocabulary.first_time);
    first = last;
  }
  return result;
}

}  // namespace milrun::tasks::whisper
