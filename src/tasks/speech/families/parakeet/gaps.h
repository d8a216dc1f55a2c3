// Corrects a window's tokens by the regions that the VAD finds active. Parakeet can miss a word among long pauses, and
// hallucinate one for a beep.
#pragma once

#include <span>
#include <vector>

#include "tasks/speech/energy_vad.h"
#include "tasks/speech/families/parakeet/tokens.h"
#include "tasks/speech/families/parakeet/windows.h"

namespace milrun::tasks::parakeet {

/// Drops a word or two between pauses, if no region is active there or the model was unsure.
void drop_hallucinations(std::vector<Token>& tokens, std::span<const SampleRange> regions);

/// The active stretches that have no tokens, in order, to be decoded again on their own. Each starts at a whole frame,
/// and lies between words.
std::vector<SampleRange> find_gaps(const Window& window, std::span<const Token> tokens,
                                   std::span<const SampleRange> regions);

/// Adds the tokens of a gap to those of its window, unless the model was unsure of them.
void fill_gap(std::vector<Token>& tokens, std::span<const Token> found);

}  // namespace milrun::tasks::parakeet
