#include "tasks/speech/whisper/alignment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>

namespace milrun::tasks::whisper {
namespace {

using Matrix = std::vector<std::vector<float>>;

/// Gives each frame a mean of 0 and a deviation of 1 over the tokens.
void standardize(Matrix& rows) {
  const auto count = static_cast<double>(rows.size());
  for (std::size_t frame = 0; frame < rows[0].size(); ++frame) {
    double sum = 0;
    double squares = 0;
    for (const std::vector<float>& row : rows) sum += row[frame];
    const double mean = sum / count;
    for (const std::vector<float>& row : rows) squares += (row[frame] - mean) * (row[frame] - mean);
    const double scale = squares > 0 ? 1 / std::sqrt(squares / count) : 0;
    for (std::vector<float>& row : rows) row[frame] = squares > 0 ? static_cast<float>((row[frame] - mean) * scale) : 0;
  }
}

std::vector<float> medians_of(const std::vector<float>& row) {
  constexpr std::int64_t kReach = 3;
  std::vector<float> medians(row.size());
  for (std::int64_t at = 0; at < std::ssize(row); ++at) {
    std::array<float, 2 * kReach + 1> near{};
    for (std::int64_t i = 0; i < std::ssize(near); ++i) {
      near[i] = row[std::clamp<std::int64_t>(at + i - kReach, 0, std::ssize(row) - 1)];
    }
    std::ranges::nth_element(near, near.begin() + kReach);
    medians[at] = near[kReach];
  }
  return medians;
}

}  // namespace

std::vector<std::int64_t> align(const Matrix& attention, std::int64_t frames) {
  frames = std::clamp<std::int64_t>(frames, 1, std::ssize(attention[0]));
  Matrix gains;
  for (const std::vector<float>& row : attention) gains.emplace_back(row.begin(), row.begin() + frames);
  standardize(gains);

  // Each cell becomes the most that a path to it can gather. A step goes on by a token, a frame or both.
  constexpr float kNone = -std::numeric_limits<float>::infinity();
  const auto at = [&](std::int64_t token, std::int64_t frame) {
    return token < 0 || frame < 0 ? kNone : gains[token][frame];
  };
  for (std::int64_t token = 0; token < std::ssize(gains); ++token) {
    gains[token] = medians_of(gains[token]);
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
