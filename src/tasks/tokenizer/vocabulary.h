// Tokens by id, and ids by token.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "core/json.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks {

/// Throws unless it is small enough to index a table.
TokenId read_id(JsonView json);

/// A flat hash table: one of nodes would take longer to fill than the file takes to parse.
class Vocabulary {
 public:
  /// Of two ids for one token, `find` gives the later.
  void add(std::string_view token, TokenId id);
  /// Adds each member of an object from tokens to ids.
  void add_all(JsonView json);

  std::optional<TokenId> find(std::string_view token) const;
  /// Calls `take` with the length and id of each token that `text` starts with, until it returns true. The longest
  /// comes first, and none is longer than `longest` or ends inside a character.
  void find_prefixes(std::string_view text, size_t longest, FunctionRef<bool(size_t, TokenId)> take) const;
  /// Empty if there is none.
  std::string_view token(TokenId id) const;
  /// One more than the largest id.
  TokenId size() const { return static_cast<TokenId>(by_id_.size()); }
  /// In bytes.
  size_t longest() const { return longest_; }

 private:
  struct Place {
    std::uint32_t offset = 0;
    std::uint32_t length = 0;
  };
  struct Slot {
    Place place;
    std::uint32_t hash = 0;
    TokenId id = -1;
  };

  std::string_view text(Place place) const { return {characters_.data() + place.offset, place.length}; }
  /// The token's slot, or the free one where it would go.
  size_t slot_of(std::string_view token, std::uint32_t hash) const;

  std::string characters_;
  std::vector<Place> by_id_;
  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t count_ = 0;
  size_t longest_ = 0;
};

}  // namespace milrun::tasks
