#include "tasks/tokenizer/vocabulary.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

// Several times what any published tokenizer needs. They bound the tables, and the work for each character of a text.
constexpr TokenId kMostIds = 1 << 22;
constexpr size_t kLongestToken = 4096;

/// A hash from which the last byte can be taken again, so that trying every prefix of a text hashes it only once.
class PrefixHash {
 public:
  explicit PrefixHash(std::string_view text) {
    for (const unsigned char byte : text) state_ = (state_ ^ byte) * kFactor;
  }
  void drop(unsigned char last_byte) { state_ = (state_ * kInverse) ^ last_byte; }
  std::uint32_t value() const { return state_ >> 32; }

 private:
  static constexpr std::uint64_t kFactor = 0x9E3779B97F4A7C15;
  static constexpr std::uint64_t kInverse = 0xF1DE83E19937733D;
  static_assert(kFactor * kInverse == 1);

  std::uint64_t state_ = kFactor;
};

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
  const std::uint32_t hash = PrefixHash(token).value();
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
  const TokenId id = slots_[slot_of(token, PrefixHash(token).value())].id;
  return id < 0 ? std::nullopt : std::optional(id);
}

void Vocabulary::find_prefixes(std::string_view text, size_t longest, FunctionRef<bool(size_t, TokenId)> take) const {
  size_t length = std::min(text.size(), longest);
  for (PrefixHash hash(text.substr(0, length)); length > 0; hash.drop(text[--length])) {
    if (length < text.size() && !starts_character(text[length])) continue;
    const TokenId id = slots_[slot_of(text.substr(0, length), hash.value())].id;
    if (id >= 0 && take(length, id)) return;
  }
}

std::string_view Vocabulary::token(TokenId id) const { return id >= 0 && id < size() ? text(by_id_[id]) : ""; }

}  // namespace milrun::tasks
