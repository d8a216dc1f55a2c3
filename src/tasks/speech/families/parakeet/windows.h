// Parakeet's overlapping windows over a long recording. Each starts in a pause if it can. Two are merged at a token
// that both decoded, which the longest common subsequence of their overlap finds.
#pragma once

#include <cstdint>
#include <vector>

#include "tasks/audio/buffer.h"
#include "tasks/speech/families/parakeet/tokens.h"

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

/// Appends the tokens of the next window to `tokens`. Both cover the frames from `begin` up to `end`.
void merge_windows(std::vector<Token>& tokens, const std::vector<Token>& next, std::int64_t begin, std::int64_t end);

}  // namespace milrun::tasks::parakeet
