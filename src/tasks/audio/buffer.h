#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tasks/audio/source.h"

namespace milrun::tasks {

/// The stretch of a recording that a pipeline is working on. Positions count samples from the recording's start.
class AudioBuffer {
 public:
  explicit AudioBuffer(AudioSource& source) : source_(source), begin_(source.position()) {}

  /// Reads on until `position` or the recording's end, and returns the earlier of the two.
  std::int64_t reach(std::int64_t position);
  /// The samples from `begin` up to `end`, or fewer if the recording ends first. They last until the next call.
  std::span<const float> view(std::int64_t begin, std::int64_t end);
  /// Forgets what comes before `position`.
  void drop_before(std::int64_t position);

 private:
  std::int64_t end() const { return begin_ + static_cast<std::int64_t>(samples_.size()); }

  AudioSource& source_;
  std::int64_t begin_;
  std::vector<float> samples_;
};

}  // namespace milrun::tasks
