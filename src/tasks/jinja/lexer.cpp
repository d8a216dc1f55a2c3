#include "tasks/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "tasks/jinja/strings.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks::jinja {
namespace {

using TokenKind = Token::Kind;

constexpr size_t kNoMatch = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789";

bool is_in_set(char c, std::string_view set) { return set.find(c) != kNoMatch; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> read() && {
    while (!rest_.empty()) {
      size_t open = rest_.find('{');
      while (open != kNoMatch && (open + 1 == rest_.size() || !is_in_set(rest_[open + 1], "{%#")))
        open = rest_.find('{', open + 1);
      if (open == kNoMatch) {
        add(TokenKind::kText, take(rest_.size()));
        break;
      }
      const char kind = rest_[open + 1];
      read_text_and_opening(open);
      kind == '#' ? skip_comment() : read_tag(kind == '{' ? "{{" : "{%", kind == '{' ? "}}" : "%}");
    }
    add(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void add(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }

  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }

  void skip_white_space() { take(rest_.size() - strip_start(rest_).size()); }

  void read_text_and_opening(size_t size) {
    const bool started_line = starts_line_;
    std::string_view text = take(size);
    const bool is_expression = take(2) == "{{";
    if (skip("-")) {
      text = strip_end(text);
    } else if (!skip("+") && !is_expression) {
      const size_t indent = text.rfind('\n') + 1;
      if ((indent > 0 || started_line) && strip_start(text.substr(indent)).empty()) text = text.substr(0, indent);
    }
    if (!text.empty()) add(TokenKind::kText, text);
  }

  /// Takes the white space after it too, as far as its sign says.
  bool skip_closing(std::string_view closing) {
    const bool is_expression = closing == "}}";
    const bool has_sign = rest_.starts_with('-') || (rest_.starts_with('+') && !is_expression);
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(closing)) return false;
    if (take(has_sign ? 3 : 2)[0] == '-') skip_white_space();
    if (!has_sign && !is_expression) skip("\n");
    return true;
  }

  void skip_comment() {
    while (!skip_closing("#}")) {
      if (take(1).empty()) fail("line {}: a comment never closes", line_);
    }
  }

  void read_tag(std::string_view opening, std::string_view closing) {
    add(TokenKind::kSymbol, opening);
    const int first_line = line_;
    int open_braces = 0;
    for (skip_white_space(); open_braces > 0 || !skip_closing(closing); skip_white_space()) {
      if (rest_.empty()) fail("line {}: a tag never closes", first_line);
      open_braces += rest_[0] == '{' ? 1 : rest_[0] == '}' ? -1 : 0;
      read_token();
    }
    add(TokenKind::kSymbol, closing);
  }

  void read_token() {
    constexpr std::string_view kPairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    if (is_in_set(rest_[0], "'\"")) return add(TokenKind::kString, read_string());
    if (is_in_set(rest_[0], kDigits)) {
      size_t end = rest_.find_first_not_of(kNameLetters);
      if (end < rest_.size() - 1 && rest_[end] == '.' && is_in_set(rest_[end + 1], kDigits))
        end = rest_.find_first_not_of(kNameLetters, end + 1);
      return add(TokenKind::kNumber, take(end));
    }
    if (is_in_set(rest_[0], kNameLetters)) return add(TokenKind::kName, take(rest_.find_first_not_of(kNameLetters)));
    size_t size = 0;
    next_character(rest_, size);
    add(TokenKind::kSymbol, take(std::ranges::count(kPairs, rest_.substr(0, 2)) > 0 ? 2 : size));
  }

  std::string read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!rest_.empty() && !skip(quote)) skip("\\") ? read_escape(text) : void(text += take(1));
    return text;
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (rest_.empty() || skip("\n")) return;
    const char letter = take(1)[0];
    if (is_in_set(letter, kLetters)) return text.push_back(kMeanings[kLetters.find(letter)]);
    if (!is_in_set(letter, "xuUN01234567") && static_cast<unsigned char>(letter) < 0x80) {
      text += {'\\', letter};
      return;
    }
    const std::string_view digits = take(letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0);
    const char* end = digits.data() + digits.size();
    std::uint32_t code = 0;
    const bool is_code = !digits.empty() && std::from_chars(digits.data(), end, code, 16).ptr == end;
    if (!is_code || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
      fail("line {}: a string has an escape that milrun does not read", line_);
    append_character(text, code);
  }

  std::string_view rest_;
  int line_ = 1;
  bool starts_line_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokens_of(std::string_view source) {
  std::string plain;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") plain += source[i] == '\r' ? '\n' : source[i];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain).read();
}

}  // namespace milrun::tasks::jinja
