#include "tasks/language/generation.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace milrun::tasks {

Generation::Generation(LanguageModel model, const Tokenizer& tokenizer, Prompt prompt, Decoding decoding)
    : model_(std::move(model)),
      prompt_(std::move(prompt)),
      decoding_(std::move(decoding)),
      sampler_(decoding_.sampling),
      stream_(tokenizer),
      ids_(prompt_.ids) {
  const TokenIds& ids = prompt_.ids;
  if (ids.empty()) fail_input("the prompt is empty");
  if (std::ssize(ids) > model_.context())
    fail_input("the prompt has {} tokens, but the model's context holds {}", ids.size(), model_.context());
  if (const TokenId largest = std::ranges::max(ids); model_.vocabulary() > 0 && largest >= model_.vocabulary()) {
    fail_input("the prompt has token {}, '{}', but the model knows only {} tokens", largest, tokenizer.token(largest),
               model_.vocabulary());
  }
  // Special tokens never reach the text.
  for (const std::string& text : decoding_.stop) {
    if (const std::optional<TokenId> id = tokenizer.find(text); id && tokenizer.is_special(*id))
      prompt_.end_tokens.insert(*id);
  }
  // Some tokenizers drop the space before the first word of a text.
  if (!prompt_.is_chat) {
    for (const TokenId id : ids) stream_.push(id);
  }
}

std::optional<std::string> Generation::next(const std::function<bool()>& cancelled) {
  if (!finish_.empty()) return std::nullopt;
  if (!state_) state_ = model_.make_state();
  const std::span<const TokenId> fresh = std::span(ids_).last(tokens().empty() ? ids_.size() : 1);
  std::vector<float> logits = model_.extend(fresh, std::ssize(ids_) - std::ssize(fresh), *state_, cancelled);
  decoding_.processor.apply(logits, ids_, prompt_.ids.size(), prompt_.end_tokens);
  add_token(sampler_.choose(logits));
  if (!finish_.empty()) text_ += stream_.finish();
  truncate_at_stop_text();
  if (!finish_.empty()) state_.reset();
  const size_t begin = std::exchange(released_, text_.size() - (finish_.empty() ? held_back() : 0));
  return text_.substr(begin, released_ - begin);
}

void Generation::add_token(TokenId token) {
  ids_.push_back(token);
  if (prompt_.end_tokens.contains(token)) {
    const bool is_forced = !decoding_.processor.forced_last.empty() && std::ssize(tokens()) == decoding_.max_tokens;
    finish_ = is_forced ? "length" : "stop";
    return;
  }
  text_ += stream_.push(token);
  if (std::ssize(tokens()) == decoding_.max_tokens) {
    finish_ = "length";
  } else if (std::ssize(ids_) > model_.context()) {
    finish_ = "context";
  }
}

void Generation::truncate_at_stop_text() {
  size_t first = std::string::npos;
  for (const std::string& stop : decoding_.stop) first = std::min(first, text_.find(stop, released_));
  if (first == std::string::npos) return;
  text_.resize(first);
  finish_ = "stop";
}

size_t Generation::held_back() const {
  for (size_t begin = released_; begin < text_.size(); ++begin) {
    const std::string_view tail = std::string_view(text_).substr(begin);
    if (std::ranges::any_of(decoding_.stop, [&](const std::string& stop) { return stop.starts_with(tail); }))
      return tail.size();
  }
  return 0;
}

}  // namespace milrun::tasks
