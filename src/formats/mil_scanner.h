// The tokens of model.mil.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace milrun::formats {

/// Reads tokens on demand. It always rests on the first character of the next one.
class MilScanner {
 public:
  explicit MilScanner(std::string_view text);

  bool at_end() const { return position_ == text_.size(); }
  /// The next character, or 0 at the end.
  char peek() const { return at_end() ? '\0' : text_[position_]; }
  /// The name that comes next; empty if something else does.
  std::string_view peek_name() const;

  bool accept(char symbol) {
    if (peek() != symbol) return false;
    advance(1);
    return true;
  }
  void expect(char symbol);
  /// Takes a keyword, or the arrow.
  void expect(std::string_view token);

  /// `what` says in an error what was expected.
  std::string_view name(std::string_view what = "a name");
  std::string string();
  /// A decimal or hexadecimal number, `inf` or `nan`.
  double number();
  int64_t integer();
  std::uint64_t unsigned_integer();

  /// Passes over an opening bracket and everything up to its partner.
  void skip_group(char open, char close);

  /// Calls `item` for each member of a list with commas, up to and including `close`.
  template <class Item>
  void list(char close, const Item& item) {
    if (accept(close)) return;
    item();
    while (accept(',')) item();
    expect(close);
  }

  /// Throws "expected WHAT, found ...".
  [[noreturn]] void fail_expecting(std::string_view what);

  int line() const { return line_; }
  /// "line:column" of the token that was read last, or of an unexpected one.
  std::string place() const;

 private:
  void advance(size_t count);
  /// The position after the string that starts at `start`.
  size_t end_of_string(size_t start);
  std::string_view peek_number() const;
  template <class Integer>
  Integer whole_number();

  std::string_view text_;
  size_t position_ = 0;
  size_t last_token_ = 0;
  int line_ = 1;
};

}  // namespace milrun::formats
