// Splits a window's tokens into segments at their timestamps, and times words by dynamic time warping over the
// cross-attention.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tasks/speech/families/whisper/decoding.h"
#include "tasks/speech/families/whisper/vocabulary.h"
#include "tasks/speech/transcript.h"

namespace milrun::tasks::whisper {

/// Where a window lies in the recording. A frame is the resolution of timestamps, and a column of the encoder's output.
struct WindowPlace {
  double start;
  double seconds;  ///< Without the padding.
  double frame_seconds;
};

struct Segments {
  std::vector<Segment> complete;
  double end = 0;  ///< Where the last segment ends: its timestamp or its last word, whichever is later.
  /// If the window ended inside a segment, the frame where the next window must start.
  std::optional<std::int64_t> resume_frame;
};

/// With `wants_words`, the hypothesis must have alignments. Any that it has also correct timestamps that are far
/// from their words.
Segments find_segments(const Hypothesis& hypothesis, const Vocabulary& vocabulary, const WindowPlace& place,
                       bool wants_words);

}  // namespace milrun::tasks::whisper
