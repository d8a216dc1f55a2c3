#include "tasks/audio/loudness.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tasks/audio/source.h"

namespace milrun::tasks {

double power_of(std::span<const float> samples) {
  if (samples.empty()) return 0;
  return std::inner_product(samples.begin(), samples.end(), samples.begin(), 0.0) / samples.size();
}

bool is_silent(std::span<const float> samples) {
  return std::ranges::all_of(samples, [](float sample) { return std::abs(sample) <= 1.5F / 32768; });
}

std::int64_t quietest_point(std::span<const float> samples) {
  const std::int64_t width = std::min<std::int64_t>(kSampleRate / 10, std::ssize(samples));
  double rise = 0;  // Of the window's sum, since the first window.
  double lowest = 0;
  std::int64_t best = 0;
  for (std::int64_t begin = 1; begin + width <= std::ssize(samples); ++begin) {
    rise += double{std::abs(samples[begin + width - 1])} - std::abs(samples[begin - 1]);
    if (rise < lowest) {
      lowest = rise;
      best = begin;
    }
  }
  const std::span<const float> window = samples.subspan(best, width);
  return best + (std::ranges::min_element(window, {}, [](float sample) { return std::abs(sample); }) - window.begin());
}

}  // namespace milrun::tasks
