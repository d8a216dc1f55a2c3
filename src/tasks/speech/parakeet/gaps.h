// Holds a window's text to its sounds. Parakeet can pass over a word among long pauses, and write one for a beep.
#pragma once

#include <span>
#include <vector>

#include "tasks/speech/parakeet/tokens.h"
#include "tasks/speech/parakeet/windows.h"
#include "tasks/speech/sounds.h"

namespace milrun::tasks::parakeet {

/// Drops a word or two between pauses, if there is no sound there or the model was unsure.
void drop_invented(std::vector<Token>& tokens, std::span<const Sound> sounds);

/// The stretches to decode again on their own, in order. Each starts at a whole frame, and lies between words.
std::vector<Sound> find_gaps(const Window& window, std::span<const Token> tokens, std::span<const Sound> sounds);

/// Adds the tokens of a gap to those of its window, unless the model was unsure of them.
void fill_gap(std::vector<Token>& tokens, std::span<const Token> found);

}  // namespace milrun::tasks::parakeet
