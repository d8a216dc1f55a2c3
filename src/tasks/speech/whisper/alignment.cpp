#include "tasks/speech/whisper/alignment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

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

}  // namespace

std::vector<std::int64_t> align(std::span<const std::vector<float>> attention, std::int64_t frames) {
  frames = std::clamp<std::int64_t>(frames, 1, std::ssize(attention[0]));
  std::vector<std::vector<float>> gains;
  gains.reserve(attention.size());
  for (const std::vector<float>& row : attention) gains.push_back(medians_of(std::span(row).first(frames)));

  // Each cell becomes the most that a path to it can gather. A step goes on by a token, a frame or both.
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

}  // namespace milrun::tasks::whisper
