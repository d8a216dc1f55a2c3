#include "tasks/speech/parakeet/windows.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "tasks/audio/loudness.h"
#include "tasks/speech/parakeet/tokens.h"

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

}  // namespace milrun::tasks::parakeet
