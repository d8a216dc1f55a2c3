// The ways to split a word into tokens. Each keeps a reference to its vocabulary.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "core/json.h"
#include "tasks/tokenizer/vocabulary.h"

namespace milrun::tasks {

/// Appends the ids of one word, which is valid UTF-8 and not empty.
using WordModel = std::function<void(std::string_view word, TokenIds& ids)>;

/// Reads the "model" of a tokenizer.json, and fills `vocabulary` from it.
WordModel read_word_model(JsonView json, Vocabulary& vocabulary);

using Merge = std::pair<std::string_view, std::string_view>;
/// Reads "left right".
Merge parse_merge(std::string_view line);

WordModel byte_pair_model(JsonView options, const Vocabulary& vocabulary, std::span<const Merge> merges);
WordModel word_piece_model(JsonView options, const Vocabulary& vocabulary);
/// Fills `vocabulary` too.
WordModel unigram_model(JsonView json, Vocabulary& vocabulary);

/// Appends the tokens "<0x41>" and so on. If the vocabulary lacks one, it appends nothing and returns false.
bool append_byte_tokens(std::string_view bytes, const Vocabulary& vocabulary, TokenIds& ids);

}  // namespace milrun::tasks
