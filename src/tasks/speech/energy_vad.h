// Voice activity detection without a model. It follows 20 mel bands, estimates the steady background of each, and marks
// a region as active where the most prominent bands rise above theirs at about the pace of syllables.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "tasks/audio/buffer.h"
#include "tasks/audio/mel.h"

namespace milrun::tasks {

/// In samples from the recording's start.
struct SampleRange {
  std::int64_t length() const { return end - begin; }

  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// Silence, steady noise of any colour and level, hum and clicks are not active. Music and knocks are, so only the
/// speech model can say that an active region is speech.
class EnergyVad {
 public:
  /// `audio` must outlive it, and may drop only what lies before an `end` that `between` was given.
  explicit EnergyVad(AudioBuffer& audio, std::int64_t start);

  /// The active regions, clipped to `begin` and `end`. No later call may have an earlier `begin`.
  std::vector<SampleRange> between(std::int64_t begin, std::int64_t end);

 private:
  void read_block();

  AudioBuffer& audio_;
  MelFrontEnd front_end_;
  std::int64_t start_;
  std::int64_t examined_;
  bool has_ended_ = false;
  std::int64_t rise_begin_;  ///< Where the spectrum last left the background.
  bool is_active_ = false;
  std::deque<SampleRange> regions_;
};

}  // namespace milrun::tasks
