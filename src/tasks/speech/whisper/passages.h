// Which audio each of Whisper's windows holds. Given a long pause, Whisper invents words, mistakes the language and
// starts its cues too early, so windows start and end where the sounds do.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tasks/audio/buffer.h"
#include "tasks/speech/sounds.h"
#include "tasks/speech/transcript.h"

namespace milrun::tasks::whisper {

/// The step between timestamps.
inline constexpr std::int64_t kFrameSamples = kSampleRate / 50;

/// A window's worth of audio at most. Positions count samples from the recording's start.
struct Passage {
  std::int64_t length() const { return end - begin; }
  /// How many samples of sound lie after `position`.
  std::int64_t sound_after(std::int64_t position) const;
  /// Its part before `position`.
  Passage until(std::int64_t position) const;
  /// Its part around the sounds of a second or more that lie from `earliest` to `latest`, if that is much shorter.
  std::optional<Passage> around_sounds(std::int64_t earliest, std::int64_t latest) const;
  /// Takes the pauses off both ends of a segment.
  void trim(Segment& segment) const;

  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::vector<Sound> sounds;
  bool is_cut = false;  ///< Whether its end may be in the middle of a word.
};

class Passages {
 public:
  /// With `is_fixed`, passages are whole windows, as in OpenAI's code, and list no sounds.
  Passages(AudioSource& source, std::int64_t window, bool is_fixed);

  /// The passage at `position`, or an empty one at the end of the pause there. That is `position` itself only at the
  /// recording's end. Earlier audio is forgotten.
  Passage at(std::int64_t position);
  /// What the model is to hear, with quiet sounds made louder.
  std::vector<float> samples_of(const Passage& passage);
  /// Up to a window of the passage's sounds and those soon after it, without pauses. Empty if none follow.
  std::vector<float> with_later_sounds(const Passage& passage);

 private:
  Passage whole_window_at(std::int64_t position);

  AudioBuffer audio_;
  SoundFinder finder_;
  std::int64_t window_;
  bool is_fixed_;
};

}  // namespace milrun::tasks::whisper
