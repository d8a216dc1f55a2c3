// Chooses the audio for each of Whisper's windows. Given a long pause, Whisper hallucinates, mistakes the language and
// starts its timestamps too early. So a chunk starts and ends near the regions that the VAD finds active.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tasks/audio/buffer.h"
#include "tasks/speech/energy_vad.h"
#include "tasks/speech/transcript.h"

namespace milrun::tasks::whisper {

/// The resolution of timestamps: 20 ms.
inline constexpr std::int64_t kFrameSamples = kSampleRate / 50;

/// A window's worth of audio at most. Positions count samples from the recording's start.
struct Chunk {
  std::int64_t length() const { return end - begin; }
  /// How many active samples lie after `position`.
  std::int64_t active_samples_after(std::int64_t position) const;
  /// Its part before `position`.
  Chunk until(std::int64_t position) const;
  /// Its part around the active regions from `earliest` to `latest`, starting at the first that lasts a second. Nothing
  /// unless that is at least a second shorter than the whole.
  std::optional<Chunk> around_activity(std::int64_t earliest, std::int64_t latest) const;
  /// Takes the pauses off both ends of a segment.
  void trim(Segment& segment) const;

  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::vector<SampleRange> regions;  ///< The active ones.
  bool ends_mid_speech = false;      ///< Whether its end may be in the middle of a word.
};

class Chunker {
 public:
  /// With `is_fixed`, chunks are whole windows, as in OpenAI's code, and list no regions.
  Chunker(AudioSource& source, std::int64_t window, bool is_fixed);

  /// The chunk at `position`. If a pause is there, it is an empty chunk at the pause's end, which equals `position`
  /// only at the end of the recording. Earlier audio is forgotten.
  Chunk at(std::int64_t position);
  /// The model's input, in which quiet regions are amplified.
  std::vector<float> samples_of(const Chunk& chunk);
  /// The active regions of the chunk and of the audio soon after it, joined without their pauses, up to one window.
  /// Empty if none follows the chunk.
  std::vector<float> with_later_activity(const Chunk& chunk);

 private:
  Chunk whole_window_at(std::int64_t position);

  AudioBuffer audio_;
  EnergyVad vad_;
  std::int64_t window_;
  bool is_fixed_;
};

}  // namespace milrun::tasks::whisper
