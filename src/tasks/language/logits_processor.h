// Changes to the logits before a token is chosen, as the logits processors of transformers make them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks {

struct LogitsProcessor {
  /// `ids` are the `prompt_size` tokens of the prompt, and then those made so far.
  void apply(std::span<float> logits, std::span<const TokenId> ids, size_t prompt_size,
             const std::set<TokenId>& end_tokens) const;

  double repetition_penalty = 1;
  std::int64_t no_repeat_ngram_size = 0;
  std::vector<TokenIds> bad_words;  ///< None is empty.
  TokenIds suppressed;
  TokenIds suppressed_first;
  std::int64_t min_tokens = 0;  ///< New ones, before an end token may come.
  std::int64_t max_tokens = 0;  ///< The new token with this number is one of `forced_last`.
  TokenIds forced_first;
  TokenIds forced_last;
};

}  // namespace milrun::tasks
