#include "tasks/speech/energy_vad.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>

namespace milrun::tasks {
namespace {

constexpr int kHop = kSampleRate / 100;
constexpr int kBands = 20;
/// The floor is about the power of the dither of 16 bits.
constexpr MelOptions kSpectrum{.bands = kBands,
                               .window = 512,
                               .hop = kHop,
                               .fft = 512,
                               .low_hz = 100,
                               .high_hz = 5000,
                               .log = MelOptions::Log::kMax,
                               .floor = 2e-9};

// In frames of 10 ms.
constexpr std::int64_t kSyllable = 11;
/// Within this time, speech lets each band fall back to the background.
constexpr std::int64_t kSteady = 150;

// A region starts at the first threshold and ends below the second, in decibels above the background. Gaussian noise
// seldom reaches 4, and the stressed syllables of speech that is 5 dB below such noise pass 5.
constexpr float kOnsetRise = 4.8F;
constexpr float kOffsetRise = 3.3F;

// In samples.
constexpr std::int64_t kShortestRegion = kSampleRate * 16 / 100;  // The smoothing alone gives a click 0.11 s.
constexpr std::int64_t kShortestPause = kSampleRate * 3 / 10;
constexpr std::int64_t kBlock = 20 * kSampleRate;
constexpr std::int64_t kContext = (kSteady + 2 * kSyllable) * kHop;

/// `reduce` of the `kSyllable` values around each value. At the ends, the nearest whole run counts.
template <class Reduce>
std::vector<float> over_syllables(std::span<const float> values, Reduce reduce) {
  std::vector<float> result(values.size());
  for (std::int64_t at = 0; at < std::ssize(values); ++at) {
    std::array<float, kSyllable> run{};
    const std::int64_t first = std::clamp<std::int64_t>(at - kSyllable / 2, 0, std::ssize(values) - kSyllable);
    std::copy_n(values.begin() + first, kSyllable, run.begin());
    result[at] = reduce(run);
  }
  return result;
}

/// A median removes clicks, and a mean then calms the noise.
std::vector<float> smooth_powers(std::span<const float> log_powers) {
  const std::vector<float> medians = over_syllables(log_powers, [](auto& run) {
    std::ranges::nth_element(run, run.begin() + kSyllable / 2);
    return std::exp(run[kSyllable / 2]);
  });
  return over_syllables(medians, [](auto& run) { return std::accumulate(run.begin(), run.end(), 0.0F) / kSyllable; });
}

/// The morphological opening: the highest level around each frame that is held for `kSteady` frames. Unlike a running
/// minimum, it follows a noise that starts, stops or swells.
std::vector<float> background_of(std::span<const float> powers) {
  const std::int64_t width = std::min(kSteady, std::ssize(powers));
  // A sliding minimum or maximum in log(width) passes: each doubles the run of frames that a value covers.
  const auto widen = [width](std::vector<float>& values, auto pick) {
    for (std::int64_t run = 1, shift = 1; run < width; run += shift) {
      shift = std::min(run, width - run);
      for (std::int64_t at = 0; at + shift < std::ssize(values); ++at)
        values[at] = pick(values[at], values[at + shift]);
      values.resize(values.size() - shift);
    }
  };
  std::vector<float> levels(powers.begin(), powers.end());
  widen(levels, std::ranges::min);
  levels.insert(levels.begin(), width - 1, 0);
  levels.insert(levels.end(), width - 1, 0);
  widen(levels, std::ranges::max);
  return levels;
}

/// For each frame, the mean decibels by which its three most prominent bands stand above their background.
std::vector<float> rises_above_background(const MelFeatures& spectrum) {
  if (spectrum.frames < kSyllable) return {};
  std::vector<std::array<float, kBands>> ratios(spectrum.frames);
  for (int band = 0; band < kBands; ++band) {
    const std::vector<float> powers =
        smooth_powers(std::span(spectrum.values).subspan(band * spectrum.frames, spectrum.frames));
    const std::vector<float> background = background_of(powers);
    for (std::size_t frame = 0; frame < ratios.size(); ++frame) {
      const float ratio = powers[frame] / background[frame];
      ratios[frame][band] = std::isnan(ratio) ? 1 : ratio;  // Huge samples overflow the powers.
    }
  }
  std::vector<float> rises;
  rises.reserve(ratios.size());
  for (auto& bands : ratios) {
    std::ranges::partial_sort(bands, bands.begin() + 3, std::greater());
    rises.push_back(10 * std::log10(bands[0] * bands[1] * bands[2]) / 3);
  }
  return rises;
}

}  // namespace

EnergyVad::EnergyVad(AudioBuffer& audio, std::int64_t start)
    : audio_(audio), front_end_(kSpectrum), start_(start), examined_(start), rise_begin_(start) {}

std::vector<SampleRange> EnergyVad::between(std::int64_t begin, std::int64_t end) {
  while (!has_ended_ && examined_ < end + kContext) read_block();
  while (!regions_.empty() && regions_.front().end <= begin) regions_.pop_front();
  std::vector<SampleRange> found;
  for (const SampleRange& region : regions_) {
    if (region.begin >= end) break;
    if (region.length() < kShortestRegion) continue;
    found.push_back({std::max(region.begin, begin), std::min(region.end, end)});
  }
  return found;
}

void EnergyVad::read_block() {
  const std::int64_t first = std::max(examined_ - kContext, start_);
  const std::int64_t end = examined_ + kBlock;
  const std::vector<float> rises = rises_above_background(front_end_(audio_.view(first, end + kContext)));
  for (; examined_ < end; examined_ += kHop) {
    const std::int64_t frame = (examined_ - first) / kHop;
    has_ended_ = frame >= std::ssize(rises);
    if (has_ended_) return;
    is_active_ = rises[frame] > (is_active_ ? kOffsetRise : kOnsetRise);
    if (rises[frame] <= kOffsetRise) rise_begin_ = examined_ + kHop;
    if (!is_active_) continue;
    if (regions_.empty() || rise_begin_ - regions_.back().end >= kShortestPause) regions_.push_back({rise_begin_});
    regions_.back().end = examined_ + kHop;
  }
}

}  // namespace milrun::tasks
