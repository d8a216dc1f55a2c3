#include "tasks/tokenizer/vocabulary.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/error.h"

namespace milrun::tasks {
namespace {

// Several times what any published tokenizer needs. They bound the tables, and the work for each character of a text.
constexpr TokenId kMostIds = 1 << 22;
constexpr size_t kLongestToken = 4096;

std::uint32_t hash_of(std::string_view token) { return std::hash<std::string_view>()(token); }

}  // namespace

TokenId read_id(JsonView json) {
  const std::int64_t id = json.integer();
  if (id < 0 || id >= kMostIds) fail("'{}' has the id {}; ids go from 0 to {}", json.key(), id, kMostIds - 1);
  return static_cast<TokenId>(id);
}

size_t Vocabulary::slot_of(std::string_view token, std::uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  size_t at = hash & mask;
  while (slots_[at].id >= 0 && (slots_[at].hash != hash || text(slots_[at].place) != token)) at = (at + 1) & mask;
  return at;
}

void Vocabulary::add(std::string_view token, TokenId id) {
  if (id >= kMostIds || count_ >= kMostIds || characters_.size() > INT32_MAX) fail("it has over {} tokens", kMostIds);
  if (token.size() > kLongestToken) fail("token {} is longer than {} bytes", id, kLongestToken);
  if (3 * ++count_ > 2 * slots_.size()) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.id >= 0) slots_[slot_of(text(slot.place), slot.hash)] = slot;
    }
  }
  const Place place = {static_cast<std::uint32_t>(characters_.size()), static_cast<std::uint32_t>(token.size())};
  characters_ += token;
  const std::uint32_t hash = hash_of(token);
  slots_[slot_of(token, hash)] = {place, hash, id};
  if (id >= size()) by_id_.resize(id + 1);
  by_id_[id] = place;
  longest_ = std::max(longest_, token.size());
}

void Vocabulary::add_all(JsonView json) {
  for (const JsonView& entry : json.members()) add(entry.key(), read_id(entry));
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  if (token.size() > longest_) return std::nullopt;
  const TokenId id = slots_[slot_of(token, hash_of(token))].id;
  return id < 0 ? std::nullopt : std::optional(id);
}

std::string_view Vocabulary::token(TokenId id) const { return id >= 0 && id < size() ? text(by_id_[id]) : ""; }

}  // namespace milrun::tasks
