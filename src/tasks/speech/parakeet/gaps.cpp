#include "tasks/speech/parakeet/gaps.h"

#include <algorithm>

namespace milrun::tasks::parakeet {
namespace {

/// A token may be this far from its sound. As much is decoded on each side of a sound.
constexpr std::int64_t kMargin = 6 * kFrameSamples;
constexpr std::int64_t kShortestWord = kSampleRate / 4;
/// Less of a sound than this may be the end of a long word, or half a word at the window's edge.
constexpr std::int64_t kShortestPart = kSampleRate * 3 / 2;

double mean_probability(std::span<const Token> tokens) {
  double sum = 0;
  for (const Token& token : tokens) sum += token.probability;
  return sum / static_cast<double>(tokens.size());
}

}  // namespace

bool is_invented(std::span<const Token> tokens) {
  if (tokens.empty() || tokens.size() > 5) return false;
  const auto second_word =
      std::find_if(tokens.begin() + 1, tokens.end(), [](const Token& token) { return token.text.starts_with(' '); });
  return mean_probability({tokens.begin(), second_word}) < 0.4;
}

std::vector<Sound> find_gaps(const Window& window, std::span<const Token> tokens, std::span<const Sound> sounds) {
  std::vector<Sound> gaps;
  const auto search = [&](std::int64_t begin, std::int64_t end) {
    Sound gap{end, begin};
    for (const Sound& sound : sounds) {
      const Sound part{std::max(sound.begin, begin), std::min(sound.end, end)};
      if (part.length() < (part.length() == sound.length() ? kShortestWord : kShortestPart)) continue;
      gap = {std::min(gap.begin, part.begin), part.end};
    }
    if (begin >= end || gap.length() <= 0) return;
    gap = {std::max(gap.begin - kMargin, window.begin), std::min(gap.end + kMargin, window.end)};
    gap.begin = std::max(gap.begin / kFrameSamples * kFrameSamples, window.begin);
    // Much the same audio would give the same result.
    if (gap.length() + 2 * kMargin < window.end - window.begin) gaps.push_back(gap);
  };
  std::int64_t begin = window.begin == 0 ? 0 : window.begin + kMargin;
  for (const Token& token : tokens) {
    // Punctuation may come only when the next sentence starts.
    if (!token.has_sound()) continue;
    search(begin, token.frame * kFrameSamples - kMargin);
    begin = (token.frame + std::max(token.frames, 1)) * kFrameSamples + kMargin;
  }
  search(begin, window.is_last ? window.end : window.end - kMargin);
  return gaps;
}

void fill_gap(std::vector<Token>& tokens, std::span<const Token> found) {
  // A breath on its own comes out as "Uh" or "Oh", in one token.
  if (std::ranges::count_if(found, &Token::has_sound) < 2 || mean_probability(found) < 0.6) return;
  const auto next = std::ranges::find_if(
      tokens, [&](const Token& token) { return token.frame > found[0].frame && token.has_sound(); });
  tokens.insert(next, found.begin(), found.end());
}

}  // namespace milrun::tasks::parakeet
