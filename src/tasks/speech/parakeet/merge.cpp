// Joins two windows at a token that both heard.

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>

#include "core/ascii.h"
#include "tasks/speech/parakeet/tokens.h"

namespace milrun::tasks::parakeet {
namespace {

/// How far apart two windows may place one token: about half a second.
constexpr std::int64_t kDriftFrames = 6;
/// The pieces of a word stay together for a second at most, as some scripts have no spaces.
constexpr std::int64_t kWordFrames = 12;

using Tokens = std::span<const Token>;

/// A window's first word is often capitalised, so case does not count.
bool is_same(const Token& a, const Token& b) {
  return std::abs(a.frame - b.frame) <= kDriftFrames &&
         (a.id == b.id || (!a.text.empty() && same_letters(a.text, b.text)));
}

/// The pair nearest to `middle` in the longest common subsequence. Among equally long ones, the closest in time wins.
std::optional<std::pair<std::size_t, std::size_t>> find_joint(Tokens left, Tokens right, std::int64_t middle) {
  const auto gain = [&](std::size_t i, std::size_t j) -> std::int64_t {
    return is_same(left[i], right[j]) ? 1000 - std::abs(left[i].frame - right[j].frame) : 0;
  };
  std::vector<std::vector<std::int64_t>> best(left.size() + 1, std::vector<std::int64_t>(right.size() + 1));
  for (std::size_t i = left.size(); i-- > 0;) {
    for (std::size_t j = right.size(); j-- > 0;) {
      best[i][j] = std::max({best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + gain(i, j)});
    }
  }
  std::optional<std::pair<std::size_t, std::size_t>> joint;
  for (std::size_t i = 0, j = 0; i < left.size() && j < right.size();) {
    if (gain(i, j) > 0 && best[i][j] == best[i + 1][j + 1] + gain(i, j)) {
      if (!joint || std::abs(left[i].frame - middle) < std::abs(left[joint->first].frame - middle)) joint = {i, j};
      ++i;
      ++j;
    } else {
      ++(best[i + 1][j] >= best[i][j + 1] ? i : j);
    }
  }
  return joint;
}

std::size_t count_before(Tokens tokens, std::int64_t frame) {
  return std::ranges::find_if(tokens, [&](const Token& token) { return token.frame >= frame; }) - tokens.begin();
}

/// How many tokens belong to words that start before `frame`.
std::size_t count_words_before(Tokens tokens, std::int64_t frame) {
  std::size_t count = count_before(tokens, frame);
  while (count > 0 && count < tokens.size() && !tokens[count].text.starts_with(' ') &&
         tokens[count].frame < frame + kWordFrames) {
    ++count;
  }
  return count;
}

}  // namespace

void merge_windows(std::vector<Token>& tokens, const std::vector<Token>& next, std::int64_t begin, std::int64_t end) {
  const std::int64_t middle = (begin + end) / 2;
  const std::size_t left_begin = count_before(tokens, begin - kDriftFrames / 2);
  const std::size_t right_begin = count_before(next, begin - kDriftFrames / 2);
  const Tokens left = Tokens(tokens).subspan(left_begin);
  const Tokens right = Tokens(next).first(count_before(next, end + kDriftFrames / 2)).subspan(right_begin);

  // If only one window heard anything there, it is believed.
  std::size_t kept = tokens.size();
  std::size_t skipped = count_words_before(next, begin);
  if (const auto joint = find_joint(left, right, middle)) {
    kept = left_begin + joint->first + 1;  // The earlier window had more context for its spelling.
    skipped = right_begin + joint->second + 1;
  } else if (!left.empty() && !right.empty()) {
    kept = count_words_before(tokens, middle);
    skipped = count_words_before(next, middle);
  }
  tokens.resize(kept);
  tokens.insert(tokens.end(), next.begin() + skipped, next.end());
}

}  // namespace milrun::tasks::parakeet
