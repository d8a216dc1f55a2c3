#include "tasks/language/logits_processor.h"

#include <algorithm>
#include <limits>

namespace milrun::tasks {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

/// Files may name ids that the model does not score.
void set_logit(std::span<float> logits, TokenId id, float value) {
  if (id >= 0 && id < std::ssize(logits)) logits[id] = value;
}

void penalize(std::span<float> logits, std::span<const TokenId> ids, float penalty) {
  std::vector<bool> is_done(logits.size());
  for (const TokenId id : ids) {
    if (id >= std::ssize(logits) || is_done[id]) continue;
    is_done[id] = true;
    logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
}

/// Forbids the last token of `sequence` if `ids` end with all its others.
void forbid_completion(std::span<float> logits, std::span<const TokenId> ids, std::span<const TokenId> sequence) {
  const size_t before = sequence.size() - 1;
  if (before <= ids.size() && std::ranges::equal(ids.last(before), sequence.first(before)))
    set_logit(logits, sequence.back(), kNever);
}

void force(std::span<float> logits, const TokenIds& choices) {
  if (choices.empty()) return;
  std::ranges::fill(logits, kNever);
  for (const TokenId id : choices) set_logit(logits, id, 0);
}

}  // namespace

void LogitsProcessor::apply(std::span<float> logits, std::span<const TokenId> ids, size_t prompt_size,
                            const std::set<TokenId>& end_tokens) const {
  const auto made = static_cast<std::int64_t>(ids.size() - prompt_size);
  const auto forbid = [&](const auto& tokens) {
    for (const TokenId id : tokens) set_logit(logits, id, kNever);
  };
  if (repetition_penalty != 1) penalize(logits, ids, static_cast<float>(repetition_penalty));
  if (no_repeat_ngram_size > 0) {
    for (std::int64_t at = 0; at <= std::ssize(ids) - no_repeat_ngram_size; ++at)
      forbid_completion(logits, ids, ids.subspan(at, no_repeat_ngram_size));
  }
  for (const TokenIds& word : bad_words) {
    if (word.size() > 1 || !end_tokens.contains(word[0])) forbid_completion(logits, ids, word);
  }
  if (made < min_tokens) forbid(end_tokens);
  if (made == 0) force(logits, forced_first);
  if (made + 1 == max_tokens) force(logits, forced_last);
  forbid(suppressed);
  if (made == (forced_first.empty() ? 0 : 1)) forbid(suppressed_first);
}

}  // namespace milrun::tasks
