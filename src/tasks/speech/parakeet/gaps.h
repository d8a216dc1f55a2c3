// Holds a window's text to its sounds. Parakeet can pass over a word among long pauses, and write one for a beep.
#pragma once

#include <span>
#include <vector>

#include "tasks/speech/parakeet/tokens.h"
#include "tasks/speech/parakeet/windows.h"
#include "tasks/speech/sounds.h"

namespace milrun::tasks::parakeet {

/// Whether all that a window gave is a word or two that the model was unsure of.
bool is_invented(std::span<const Token> tokens);

/// The stretches to decode again on their own, in order. Each starts at a whole frame, and lies between words.
std::vector<Sound> find_gaps(const Window& window, std::span<const Token> tokens, std::span<const Sound> sounds);

/// Adds the tokens of a gap to those of its window, unless the model was unsure of them.
void fill_gap(std::vector<Token>& tokens, std::span<const Token> found);

}  // namespace milrun::tasks::parakeet
