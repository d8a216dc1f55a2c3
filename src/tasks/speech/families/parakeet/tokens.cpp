#include "tasks/speech/families/parakeet/tokens.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "tasks/audio/source.h"

namespace milrun::tasks::parakeet {
namespace {

// In seconds. They keep a segment fit for a subtitle where the model writes no full stop.
constexpr double kLongPause = 1.5;
constexpr double kLongClause = 6;
constexpr double kLongSentence = 12;

bool ends_with_any(std::string_view text, std::initializer_list<std::string_view> marks) {
  return std::ranges::any_of(marks, [&](std::string_view mark) { return text.ends_with(mark); });
}

bool ends_before(const Segment& segment, double next_start) {
  const double length = segment.end - segment.start;
  return ends_with_any(segment.text, {".", "?", "!"}) || next_start - segment.end >= kLongPause ||
         (length >= kLongClause && ends_with_any(segment.text, {",", ";", ":"})) || length >= kLongSentence;
}

}  // namespace

void Sentences::add(const Token& token) {
  // The model emits a token about a frame after it starts to be spoken. Where windows were merged, times may go back.
  const double start = latest_start_ = std::max(seconds_of((token.frame - 1) * kFrameSamples), latest_start_);
  const double end = start + seconds_of(std::max(token.frames, 1) * kFrameSamples);
  const bool follows_wide_stop = !token.text.empty() && ends_with_any(segment_.text, {"。", "？", "！"});
  if (!segment_.words.empty() && (token.text.starts_with(' ') || follows_wide_stop)) {
    segment_.end = segment_.words.back().end = std::min(segment_.end, start);
    if (follows_wide_stop || ends_before(segment_, start)) finish();
  }
  segment_.tokens.push_back(token.id);
  if (token.text.empty()) return;
  if (segment_.words.empty()) segment_.start = start;
  const bool starts_word = segment_.words.empty() || token.text.starts_with(' ');
  if (starts_word) {
    segment_.words.push_back({.start = start});
    word_tokens_ = 0;
  }
  SpokenWord& word = segment_.words.back();
  word.text += token.text;
  word.probability += (token.probability - word.probability) / ++word_tokens_;
  // Punctuation may come only when the next sentence starts, so it does not lengthen a word.
  if (starts_word || token.is_spoken()) {
    segment_.end = word.end = std::max(end, word.end);
  }
  segment_.text += token.text;
}

void Sentences::finish() {
  if (!segment_.tokens.empty()) emit_(std::exchange(segment_, {}));
}

}  // namespace milrun::tasks::parakeet
