// Tells what may be speech from the steady background, without a model.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "tasks/audio/buffer.h"
#include "tasks/audio/mel.h"

namespace milrun::tasks {

/// In samples from the recording's start.
struct Sound {
  std::int64_t length() const { return end - begin; }

  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// A sound is a rise and fall of the spectrum at about the pace of syllables. Silence, steady noise of any colour and
/// level, hum and clicks are none. Music and knocks are, so a model has the last word on what is speech.
class SoundFinder {
 public:
  /// `audio` must outlive it, and may drop only what lies before an `end` that `between` was given.
  explicit SoundFinder(AudioBuffer& audio, std::int64_t start);

  /// The parts of sounds that lie from `begin` to `end`. No later call may have an earlier `begin`.
  std::vector<Sound> between(std::int64_t begin, std::int64_t end);

 private:
  void read_block();

  AudioBuffer& audio_;
  MelFrontEnd front_end_;
  std::int64_t start_;
  std::int64_t examined_;
  bool has_ended_ = false;
  std::int64_t rise_begin_;  ///< Where the spectrum last left the background.
  bool is_in_sound_ = false;
  std::deque<Sound> sounds_;
};

}  // namespace milrun::tasks
