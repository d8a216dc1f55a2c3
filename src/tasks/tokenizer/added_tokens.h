// Tokens that are found in a text before it is split into words.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "tasks/tokenizer/vocabulary.h"

namespace milrun::tasks {

struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool normalized = false;   ///< It is looked for in the normalized text.
  bool single_word = false;  ///< It must not touch a letter or digit.
  bool strips_left = false;  ///< It takes the white space on that side with it.
  bool strips_right = false;
};

/// Reads an object with "content", "lstrip" and so on, or a string, which stands for a special token.
AddedToken read_added_token(JsonView json, TokenId id);

class AddedTokenFinder {
 public:
  /// A token, or if `id` is negative the text between two.
  struct Part {
    std::string_view text;
    TokenId id = -1;
  };

  void add(std::string_view spelling, const AddedToken& token);
  /// Of tokens that overlap, the leftmost wins, and then the longest.
  std::vector<Part> split(std::string_view text, bool find_special) const;

 private:
  std::vector<AddedToken> tokens_;
  Vocabulary indices_;
  std::array<size_t, 256> longest_ = {};  ///< Of the spellings that start with each byte.
};

}  // namespace milrun::tasks
