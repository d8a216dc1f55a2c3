#include "tasks/speech/families/parakeet/gaps.h"

#include <algorithm>

namespace milrun::tasks::parakeet {
namespace {

/// A token's time may be this far from its region. As much is decoded on each side of a gap.
constexpr std::int64_t kMargin = 6 * kFrameSamples;
constexpr std::int64_t kShortestWord = kSampleRate / 4;
/// If tokens or the window's edge border on a part of a region, a shorter part than this may only be the rest of a
/// word.
constexpr std::int64_t kShortestPart = kSampleRate * 3 / 2;

std::int64_t end_of(const Token& token) { return (token.frame + std::max(token.frames, 1)) * kFrameSamples; }

double mean_probability(std::span<const Token> tokens) {
  double sum = 0;
  for (const Token& token : tokens) sum += token.probability;
  return sum / static_cast<double>(tokens.size());
}

/// `run` is the tokens between two pauses.
bool is_hallucination(std::span<const Token> run, std::span<const SampleRange> regions) {
  constexpr std::size_t kMostTokens = 5;
  if (run.size() > kMostTokens || !run[0].is_spoken()) return false;
  const auto second_word =
      std::find_if(run.begin() + 1, run.end(), [](const Token& token) { return token.text.starts_with(' '); });
  const auto is_near = [&](const SampleRange& region) {
    return region.end > run.front().frame * kFrameSamples - kMargin && region.begin < end_of(run.back()) + kMargin;
  };
  return mean_probability({run.begin(), second_word}) < 0.4 || std::ranges::none_of(regions, is_near);
}

}  // namespace

void drop_hallucinations(std::vector<Token>& tokens, std::span<const SampleRange> regions) {
  constexpr std::int64_t kPause = kSampleRate * 3 / 2;
  const auto is_pause = [](const Token& before, const Token& after) {
    return after.is_spoken() && after.frame * kFrameSamples - end_of(before) >= kPause;
  };
  for (auto first = tokens.begin(); first != tokens.end();) {
    auto end = std::adjacent_find(first, tokens.end(), is_pause);
    if (end != tokens.end()) ++end;
    first = is_hallucination({first, end}, regions) ? tokens.erase(first, end) : end;
  }
}

std::vector<SampleRange> find_gaps(const Window& window, std::span<const Token> tokens,
                                   std::span<const SampleRange> regions) {
  std::vector<SampleRange> gaps;
  const auto search = [&](std::int64_t begin, std::int64_t end) {
    SampleRange gap{end, begin};
    for (const SampleRange& region : regions) {
      const SampleRange part{std::max(region.begin, begin), std::min(region.end, end)};
      if (part.length() < (part.length() == region.length() ? kShortestWord : kShortestPart)) continue;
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
    if (!token.is_spoken()) continue;
    search(begin, token.frame * kFrameSamples - kMargin);
    begin = end_of(token) + kMargin;
  }
  search(begin, window.is_last ? window.end : window.end - kMargin);
  return gaps;
}

void fill_gap(std::vector<Token>& tokens, std::span<const Token> found) {
  std::size_t bytes = 0;
  for (const Token& token : found) bytes += token.is_spoken() ? token.text.size() : 0;
  // A breath or a knock on its own comes out as " Uh" or " Oh".
  if (bytes <= 3 || mean_probability(found) < 0.6) return;
  const auto next = std::ranges::find_if(
      tokens, [&](const Token& token) { return token.frame > found[0].frame && token.is_spoken(); });
  tokens.insert(next, found.begin(), found.end());
}

}  // namespace milrun::tasks::parakeet
