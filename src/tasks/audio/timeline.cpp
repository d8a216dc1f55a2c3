#include "tasks/audio/timeline.h"

#include <cmath>

#include "core/error.h"

namespace milrun::tasks {
namespace {

/// In seconds. A smaller gap or overlap is rounding, a codec's delay or a recorder's jitter, and is ignored, as in
/// ffmpeg's resampler.
constexpr double kTolerance = 0.1;
/// In seconds. A greater jump of the clock is a splice, and the audio goes straight on.
constexpr double kLongestOverlap = 1;
constexpr double kLongestGapInStream = 60;
/// A gap costs a file no bytes, so a tiny file could claim years of silence. The total is limited to kFreeSilence
/// seconds, plus kSilencePerSound for each second of sound.
constexpr double kFreeSilence = 3600;
constexpr double kSilencePerSound = 20;
/// Where packets overlap, one frame in this many is dropped until the audio is back on its clock. Dropping the whole
/// overlap could lose a word.
constexpr std::int64_t kCatchUp = 100;

}  // namespace

Timeline::Placement Timeline::place(double time, std::int64_t frames) {
  Placement placement{.kept = frames};
  const double gap = (time - splices_ - static_cast<double>(position_)) / rate_;
  if (gap < -kLongestOverlap || (may_be_spliced_ && gap > kLongestGapInStream)) {
    splices_ += gap * rate_;
  } else if (gap < -kTolerance) {
    placement.kept -= frames / kCatchUp;
  } else if (gap > kTolerance) {
    const double silence = static_cast<double>(silence_) / rate_;
    if (silence + gap > kFreeSilence + kSilencePerSound * (seconds() - silence)) {
      fail_input(
          "its clock jumps from {:.3f} s to {:.3f} s, and gaps may add up to only an hour plus {} times the sound; to "
          "read it without gaps, convert it, as with 'ffmpeg -i FILE whole.wav'",
          seconds(), seconds() + gap, kSilencePerSound);
    }
    placement.silence = std::llround(gap * rate_);
  }
  silence_ += placement.silence;
  position_ += placement.silence + placement.kept;
  return placement;
}

}  // namespace milrun::tasks
