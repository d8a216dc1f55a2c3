// A vocab.json with its merges.txt, or a vocab.txt. They say nothing of the other stages, which the class supplies.
#pragma once

#include "tasks/tokenizer/files.h"
#include "tasks/tokenizer/settings.h"

namespace milrun::tasks {

/// Both read `parts.path`. If no class is named, they set the family that the vocabulary shows, or else throw.
void read_vocab_and_merges(Tokenizer::Parts& parts, TokenizerSettings& settings);
void read_vocab_txt(Tokenizer::Parts& parts, TokenizerSettings& settings);

}  // namespace milrun::tasks
