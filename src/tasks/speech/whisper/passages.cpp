#include "tasks/speech/whisper/passages.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "tasks/audio/loudness.h"

namespace milrun::tasks::whisper {
namespace {

/// Kept on each side of the sounds, for a weak start or end of a word.
constexpr std::int64_t kMargin = kSampleRate * 8 / 10;
/// A pause that ends a passage. A shorter limit would cost more windows, each with less context.
constexpr std::int64_t kLongPause = 5 * kSampleRate;
/// Less than this is no word, if it is only what a timestamp left of a sound.
constexpr std::int64_t kRemnant = kSampleRate * 3 / 10;

/// The power of a sound's louder parts: the upper quartile of its frames, which a click does not move.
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

std::int64_t Passage::sound_after(std::int64_t position) const {
  std::int64_t count = 0;
  for (const Sound& sound : sounds) count += std::clamp<std::int64_t>(sound.end - position, 0, sound.length());
  return count;
}

Passage Passage::until(std::int64_t position) const {
  Passage part{.begin = begin, .end = position, .is_cut = true};
  for (const Sound& sound : sounds) {
    if (sound.begin < position) part.sounds.push_back({sound.begin, std::min(sound.end, position)});
  }
  return part;
}

std::optional<Passage> Passage::around_sounds(std::int64_t earliest, std::int64_t latest) const {
  Passage part;
  for (const Sound& sound : sounds) {
    if (sound.begin < earliest - kRemnant || sound.end > latest + kRemnant) continue;
    if (sound.length() >= kSampleRate || !part.sounds.empty()) part.sounds.push_back(sound);
  }
  if (part.sounds.empty()) return std::nullopt;
  const std::int64_t first = part.sounds.front().begin;
  const std::int64_t last = part.sounds.back().end;
  part.begin = std::min(std::max(first - kMargin, earliest), first);
  part.end = std::max(std::min(last + kMargin, latest), last);
  part.is_cut = is_cut && last == end;
  if (part.length() > length() - kSampleRate) return std::nullopt;
  return part;
}

void Passage::trim(Segment& segment) const {
  // Timestamps are loose, so a segment may touch the sounds of its neighbours.
  const auto belongs = [&](const Sound& sound) {
    const double shared =
        std::min(seconds_of(sound.end), segment.end) - std::max(seconds_of(sound.begin), segment.start);
    return shared >= seconds_of(std::min(sound.length() / 2, kRemnant));
  };
  const auto first = std::ranges::find_if(sounds, belongs);
  if (first == sounds.end()) return;
  const auto last = std::find_if(sounds.rbegin(), sounds.rend(), belongs);
  segment.start = std::max(segment.start, seconds_of(first->begin) - 0.1);
  segment.end = std::min(segment.end, seconds_of(last->end) + 0.2);
}

Passages::Passages(AudioSource& source, std::int64_t window, bool is_fixed)
    : audio_(source), finder_(audio_, source.position()), window_(window), is_fixed_(is_fixed) {}

Passage Passages::whole_window_at(std::int64_t position) {
  constexpr float kSilence = 1e-4F;  // -80 dB, a little above the dither of 16 bits.
  const bool is_cut = audio_.reach(position + window_ + 1) > position + window_;
  const std::span<const float> samples = audio_.view(position, position + window_);
  const std::int64_t end = position + std::ssize(samples);
  const bool is_audible = std::ssize(samples) >= kSampleRate / 10 &&
                          std::ranges::any_of(samples, [](float sample) { return std::abs(sample) > kSilence; });
  return {.begin = is_audible ? position : end, .end = end, .is_cut = is_cut};
}

Passage Passages::at(std::int64_t position) {
  audio_.drop_before(position);
  if (is_fixed_) return whole_window_at(position);
  const std::int64_t limit = audio_.reach(position + window_);
  std::vector<Sound> sounds = finder_.between(position, position + window_ + kMargin);
  const bool follows_text = !sounds.empty() && sounds[0].begin == position && position > 0;
  if (follows_text && sounds[0].length() < kRemnant && (sounds.size() == 1 || sounds[1].begin - position > 2 * kMargin))
    sounds.erase(sounds.begin());
  if (sounds.empty()) return {.begin = limit, .end = limit};
  if (sounds[0].begin - position > 2 * kMargin) {
    const std::int64_t resume = position + (sounds[0].begin - kMargin - position) / kFrameSamples * kFrameSamples;
    return {.begin = resume, .end = resume};
  }

  // The passage ends at the first long pause. If a sound outlasts the window, it ends at a late pause, however short.
  const auto ends_passage = [&](const Sound& sound, const Sound& next) {
    return next.begin - sound.end >= kLongPause || (next.end > limit && next.begin >= position + window_ * 2 / 3);
  };
  const auto last = std::ranges::adjacent_find(sounds, ends_passage);
  std::int64_t end = limit;
  if (last != sounds.end()) {
    end = std::min({limit, last->end + kMargin, (last->end + last[1].begin) / 2});
  } else if (limit - sounds.back().end > 2 * kMargin) {
    end = sounds.back().end + kMargin;
  }
  const bool is_cut = std::ranges::any_of(sounds, [&](const Sound& one) { return one.begin < end && one.end > end; });
  Passage passage = Passage{.begin = position, .sounds = std::move(sounds)}.until(end);
  passage.is_cut = is_cut;
  return passage;
}

std::vector<float> Passages::samples_of(const Passage& passage) {
  // As powers. Whisper passes over speech that is far below other speech, and the published spectrograms have a floor
  // that takes the consonants from a quiet recording.
  constexpr double kQuiet = 1e-4;
  constexpr double kUsual = 3e-3;
  constexpr double kFarBelow = 0.01;
  constexpr double kNear = 0.1;
  constexpr std::int64_t kLongerThanBreath = kSampleRate / 2;

  const std::span<const float> original = audio_.view(passage.begin, passage.end);
  std::vector<float> samples(original.begin(), original.end());
  if (passage.sounds.empty()) return samples;
  const auto part = [&](const Sound& sound) {
    return std::span(samples).subspan(sound.begin - passage.begin, sound.length());
  };
  std::vector<double> powers;
  powers.reserve(passage.sounds.size());
  for (const Sound& sound : passage.sounds) powers.push_back(loudness_of(part(sound)));
  const double loudest = std::ranges::max(powers);
  for (std::size_t i = 0; i < powers.size(); ++i) {
    const Sound& sound = passage.sounds[i];
    if (sound.length() >= kLongerThanBreath && powers[i] < kFarBelow * loudest)
      amplify(part(sound), kNear * loudest / powers[i]);
  }
  if (loudest < kQuiet) amplify(samples, kUsual / loudest);
  return samples;
}

std::vector<float> Passages::with_later_sounds(const Passage& passage) {
  if (is_fixed_) return {};
  const std::vector<Sound> sounds = finder_.between(passage.begin, passage.begin + 3 * window_);
  if (sounds.empty() || sounds.back().begin < passage.end) return {};
  constexpr std::int64_t kPadding = kSampleRate * 16 / 100;
  std::vector<float> joined;
  for (const Sound& sound : sounds) {
    const std::int64_t room = window_ - std::ssize(joined);
    if (room == 0) break;
    const Passage alone{.begin = std::max(sound.begin - kPadding, passage.begin), .sounds = {sound}};
    const std::vector<float> samples = samples_of(alone.until(std::min(sound.end + kPadding, alone.begin + room)));
    joined.insert(joined.end(), samples.begin(), samples.end());
  }
  return joined;
}

}  // namespace milrun::tasks::whisper
