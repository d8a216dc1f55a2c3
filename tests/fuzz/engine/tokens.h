// As much of the syntax of MIL and JSON as the two have in common.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace milrun::fuzz {

/// Words, numbers, strings and symbols, which are views of the text.
class Tokens {
 public:
  explicit Tokens(std::string_view text);

  int size() const { return static_cast<int>(tokens_.size()); }
  /// Empty outside the text.
  std::string_view operator[](int at) const { return at >= 0 && at < size() ? tokens_[at] : std::string_view(); }

  bool is_word(int at) const;
  bool is_number(int at) const;
  bool opens(int at) const;
  bool closes(int at) const;

  /// The next separator or closing bracket that is not inside further brackets.
  int end_of_phrase(int first) const;
  /// The innermost bracket that is open there, or -1.
  int opener_of(int at) const;

  std::string_view text_of(int first, int end) const;
  /// The whole text, with something else in the place of those tokens.
  std::string replaced(int first, int end, std::string_view other) const;
  /// The whole text, with `other` in the place of each token from `first` on that is spelled like that one.
  std::string replaced_everywhere(int first, std::string_view other) const;

 private:
  size_t offset_of(int at) const { return at < size() ? tokens_[at].data() - text_.data() : text_.size(); }

  std::string_view text_;
  std::vector<std::string_view> tokens_;
};

}  // namespace milrun::fuzz
