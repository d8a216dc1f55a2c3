#include "tasks/speech/families/whisper/chunker.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "tasks/audio/loudness.h"

namespace milrun::tasks::whisper {
namespace {

/// Kept on each side of the active regions, for the weak start or end of a word.
constexpr std::int64_t kMargin = kSampleRate * 8 / 10;
/// A pause this long ends a chunk. A shorter limit would cost more windows, each with less context.
constexpr std::int64_t kLongPause = 5 * kSampleRate;
/// Timestamps are loose, so up to this much of a region may lie on the wrong side of one, and is no word of its own.
constexpr std::int64_t kRemnant = kSampleRate * 3 / 10;

/// The power of a region's louder parts: the upper quartile of its frames, which a click does not move.
double loudness_of(std::span<const float> samples) {
  std::vector<double> powers;
  for (std::int64_t at = 0; at < std::ssize(samples); at += kFrameSamples) {
    powers.push_back(power_of(samples.subspan(at, std::min(kFrameSamples, std::ssize(samples) - at))));
  }
  const auto quartile = powers.begin() + powers.size() * 3 / 4;
  std::ranges::nth_element(powers, quartile);
  return *quartile;
}

void amplify(std::span<float> samples, double power_gain) {
  const auto gain = static_cast<float>(std::sqrt(std::min(power_gain, 1e6)));
  for (float& sample : samples) sample = std::clamp(sample * gain, -1.0F, 1.0F);  // A click may be far louder.
}

}  // namespace

std::int64_t Chunk::active_samples_after(std::int64_t position) const {
  std::int64_t count = 0;
  for (const SampleRange& region : regions)
    count += std::clamp<std::int64_t>(region.end - position, 0, region.length());
  return count;
}

Chunk Chunk::until(std::int64_t position) const {
  Chunk part{.begin = begin, .end = position, .ends_mid_speech = true};
  for (const SampleRange& region : regions) {
    if (region.begin < position) part.regions.push_back({region.begin, std::min(region.end, position)});
  }
  return part;
}

std::optional<Chunk> Chunk::around_activity(std::int64_t earliest, std::int64_t latest) const {
  Chunk part;
  for (const SampleRange& region : regions) {
    if (region.begin < earliest - kRemnant || region.end > latest + kRemnant) continue;
    if (region.length() >= kSampleRate || !part.regions.empty()) part.regions.push_back(region);
  }
  if (part.regions.empty()) return std::nullopt;
  const std::int64_t first = part.regions.front().begin;
  const std::int64_t last = part.regions.back().end;
  part.begin = std::min(std::max(first - kMargin, earliest), first);
  part.end = std::max(std::min(last + kMargin, latest), last);
  part.ends_mid_speech = ends_mid_speech && last == end;
  if (part.length() > length() - kSampleRate) return std::nullopt;
  return part;
}

void Chunk::trim(Segment& segment) const {
  // Timestamps are loose, so a segment may touch the regions of its neighbours.
  const auto belongs = [&](const SampleRange& region) {
    const double shared =
        std::min(seconds_of(region.end), segment.end) - std::max(seconds_of(region.begin), segment.start);
    return shared >= seconds_of(std::min(region.length() / 2, kRemnant));
  };
  const auto first = std::ranges::find_if(regions, belongs);
  if (first == regions.end()) return;
  const auto last = std::find_if(regions.rbegin(), regions.rend(), belongs);
  segment.start = std::max(segment.start, seconds_of(first->begin) - 0.1);
  segment.end = std::min(segment.end, seconds_of(last->end) + 0.2);
}

Chunker::Chunker(AudioSource& source, std::int64_t window, bool is_fixed)
    : audio_(source), vad_(audio_, source.position()), window_(window), is_fixed_(is_fixed) {}

Chunk Chunker::whole_window_at(std::int64_t position) {
  constexpr float kSilence = 1e-4F;  // -80 dB, a little above the dither of 16 bits.
  const bool ends_mid_speech = audio_.reach(position + window_ + 1) > position + window_;
  const std::span<const float> samples = audio_.view(position, position + window_);
  const std::int64_t end = position + std::ssize(samples);
  const bool is_audible = std::ssize(samples) >= kSampleRate / 10 &&
                          std::ranges::any_of(samples, [](float sample) { return std::abs(sample) > kSilence; });
  return {.begin = is_audible ? position : end, .end = end, .ends_mid_speech = ends_mid_speech};
}

Chunk Chunker::at(std::int64_t position) {
  audio_.drop_before(position);
  if (is_fixed_) return whole_window_at(position);
  const std::int64_t limit = audio_.reach(position + window_);
  std::vector<SampleRange> regions = vad_.between(position, position + window_ + kMargin);
  const bool follows_text = !regions.empty() && regions[0].begin == position && position > 0;
  if (follows_text && regions[0].length() < kRemnant &&
      (regions.size() == 1 || regions[1].begin - position > 2 * kMargin))
    regions.erase(regions.begin());
  if (regions.empty()) return {.begin = limit, .end = limit};
  if (regions[0].begin - position > 2 * kMargin) {
    const std::int64_t resume = position + (regions[0].begin - kMargin - position) / kFrameSamples * kFrameSamples;
    return {.begin = resume, .end = resume};
  }

  // The chunk ends at the first long pause. If a region outlasts the window, it ends at a late pause, however short.
  const auto ends_chunk = [&](const SampleRange& region, const SampleRange& next) {
    return next.begin - region.end >= kLongPause || (next.end > limit && next.begin >= position + window_ * 2 / 3);
  };
  const auto last = std::ranges::adjacent_find(regions, ends_chunk);
  std::int64_t end = limit;
  if (last != regions.end()) {
    end = std::min({limit, last->end + kMargin, (last->end + last[1].begin) / 2});
  } else if (limit - regions.back().end > 2 * kMargin) {
    end = regions.back().end + kMargin;
  }
  const bool ends_mid_speech =
      std::ranges::any_of(regions, [&](const SampleRange& one) { return one.begin < end && one.end > end; });
  Chunk chunk = Chunk{.begin = position, .regions = std::move(regions)}.until(end);
  chunk.ends_mid_speech = ends_mid_speech;
  return chunk;
}

std::vector<float> Chunker::samples_of(const Chunk& chunk) {
  // Two gains are applied, and the levels below are powers. A region far below the loudest is brought near it, as
  // Whisper would skip it. A quiet chunk is brought to a usual level, as the floor of the published spectrogram models
  // would erase its consonants.
  constexpr double kQuiet = 1e-4;
  constexpr double kUsual = 3e-3;
  constexpr double kFarBelow = 0.01;
  constexpr double kNear = 0.1;
  constexpr std::int64_t kLongerThanBreath = kSampleRate / 2;

  const std::span<const float> original = audio_.view(chunk.begin, chunk.end);
  std::vector<float> samples(original.begin(), original.end());
  if (chunk.regions.empty()) return samples;
  const auto part = [&](const SampleRange& region) {
    return std::span(samples).subspan(region.begin - chunk.begin, region.length());
  };
  std::vector<double> powers;
  powers.reserve(chunk.regions.size());
  for (const SampleRange& region : chunk.regions) powers.push_back(loudness_of(part(region)));
  const double loudest = std::ranges::max(powers);
  for (std::size_t i = 0; i < powers.size(); ++i) {
    const SampleRange& region = chunk.regions[i];
    if (region.length() >= kLongerThanBreath && powers[i] < kFarBelow * loudest)
      amplify(part(region), kNear * loudest / powers[i]);
  }
  if (loudest < kQuiet) amplify(samples, kUsual / loudest);
  return samples;
}

std::vector<float> Chunker::with_later_activity(const Chunk& chunk) {
  if (is_fixed_) return {};
  const std::vector<SampleRange> regions = vad_.between(chunk.begin, chunk.begin + 3 * window_);
  if (regions.empty() || regions.back().begin < chunk.end) return {};
  constexpr std::int64_t kContextSamples = kSampleRate * 16 / 100;
  std::vector<float> joined;
  for (const SampleRange& region : regions) {
    const std::int64_t room = window_ - std::ssize(joined);
    if (room == 0) break;
    const Chunk alone{.begin = std::max(region.begin - kContextSamples, chunk.begin), .regions = {region}};
    const std::vector<float> samples =
        samples_of(alone.until(std::min(region.end + kContextSamples, alone.begin + room)));
    joined.insert(joined.end(), samples.begin(), samples.end());
  }
  return joined;
}

}  // namespace milrun::tasks::whisper
