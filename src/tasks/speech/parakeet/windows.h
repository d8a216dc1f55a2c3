// Where Parakeet's windows lie in a long recording.
#pragma once

#include <cstdint>

#include "tasks/audio/buffer.h"

namespace milrun::tasks::parakeet {

/// In samples. `begin` and `shared_from` are whole frames.
struct Window {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  /// Where its overlap with the window before starts to count. The last window reaches further back, for context.
  std::int64_t shared_from = 0;
  bool is_last = false;
};

/// The model takes `most` samples.
Window first_window(AudioBuffer& audio, std::int64_t most);
/// `audio` must still hold all of `previous`.
Window next_window(AudioBuffer& audio, const Window& previous, std::int64_t most);

}  // namespace milrun::tasks::parakeet
