#include "tasks/speech/families/parakeet/windows.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/ascii.h"
#include "tasks/audio/loudness.h"

namespace milrun::tasks::parakeet {
namespace {

// In frames.
constexpr std::int64_t kOverlap = 25;
constexpr std::int64_t kLeastOverlap = 6;
constexpr std::int64_t kFarSearch = 50;
constexpr std::int64_t kNearSearch = 6;

std::int64_t whole_frames(std::int64_t samples) { return samples / kFrameSamples * kFrameSamples; }

/// The frame at which the window after `previous` starts: in a pause, if there is one near its usual place.
std::int64_t quiet_start(AudioBuffer& audio, const Window& previous) {
  const std::int64_t end = previous.end / kFrameSamples;
  const std::int64_t earliest = (previous.begin / kFrameSamples + end + 1) / 2;
  const std::int64_t usual = std::max(end - kOverlap, earliest);
  const std::int64_t first = std::max(usual - kFarSearch, earliest);
  std::vector<double> powers;
  for (std::int64_t frame = first; frame <= std::max(end - kLeastOverlap, usual); ++frame) {
    powers.push_back(power_of(audio.view((frame - 1) * kFrameSamples, (frame + 1) * kFrameSamples)));
  }
  std::vector<double> sorted = powers;
  std::ranges::sort(sorted);
  const auto nearest = [&](double share_of_median, std::int64_t reach) -> std::optional<std::int64_t> {
    for (std::int64_t distance = 0; distance <= reach; ++distance) {
      for (const std::int64_t frame : {usual - distance, usual + distance}) {
        if (frame < first || frame - first >= std::ssize(powers)) continue;
        if (powers[frame - first] <= share_of_median * sorted[sorted.size() / 2]) return frame;
      }
    }
    return std::nullopt;
  };
  return nearest(0.05, kFarSearch).value_or(nearest(0.35, kNearSearch).value_or(usual));
}

/// `end`, less the silence before it. A window that is largely silence can decode to nothing.
std::int64_t end_of_sound(AudioBuffer& audio, const Window& previous, std::int64_t end) {
  // Also 40 dB below the window before, so that nothing of a very quiet recording is taken for silence.
  const double silence = std::min(0.0005 * 0.0005, 1e-4 * power_of(audio.view(previous.begin, previous.end)));
  while (end - kFrameSamples > previous.end && power_of(audio.view(end - kFrameSamples, end)) <= silence) {
    end -= kFrameSamples;
  }
  return end;
}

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

Window first_window(AudioBuffer& audio, std::int64_t most) {
  const std::int64_t end = audio.reach(most + 1);
  if (end <= most) return {.end = end, .is_last = true};
  return {.end = whole_frames(most)};
}

Window next_window(AudioBuffer& audio, const Window& previous, std::int64_t most) {
  const std::int64_t length = whole_frames(most);
  const std::int64_t begin = quiet_start(audio, previous) * kFrameSamples;
  std::int64_t end = audio.reach(begin + length + 1);
  if (end > begin + length) return {.begin = begin, .end = begin + length, .shared_from = begin};
  end = end_of_sound(audio, previous, end);
  return {.begin = whole_frames(end - length + kFrameSamples - 1), .end = end, .shared_from = begin, .is_last = true};
}

void merge_windows(std::vector<Token>& tokens, const std::vector<Token>& next, std::int64_t begin, std::int64_t end) {
  const std::int64_t middle = (begin + end) / 2;
  const std::size_t left_begin = count_before(tokens, begin - kDriftFrames / 2);
  const std::size_t right_begin = count_before(next, begin - kDriftFrames / 2);
  const Tokens left = Tokens(tokens).subspan(left_begin);
  const Tokens right = Tokens(next).first(count_before(next, end + kDriftFrames / 2)).subspan(right_begin);

  // If only one window has tokens in the overlap, they are kept.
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
