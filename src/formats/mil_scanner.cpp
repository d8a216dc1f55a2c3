#include "formats/mil_scanner.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"

namespace milrun::formats {
namespace {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
constexpr bool is_space(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }
constexpr bool is_in_number(char c) { return is_digit(c) || is_letter(c) || c == '.' || c == '-' || c == '+'; }

template <class Number, class... Format>
bool parse_all(std::string_view token, Number& value, Format... format) {
  const char* end = token.data() + token.size();
  const std::from_chars_result result = std::from_chars(token.data(), end, value, format...);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace

MilScanner::MilScanner(std::string_view text) : text_(text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  advance(0);
}

void MilScanner::advance(size_t count) {
  last_token_ = position_;
  for (position_ += count; position_ < text_.size() && is_space(text_[position_]); ++position_) {
    if (text_[position_] == '\n') ++line_;
  }
}

std::string_view MilScanner::peek_name() const {
  if (!is_letter(peek())) return {};
  size_t end = position_;
  while (end < text_.size() && (is_letter(text_[end]) || is_digit(text_[end]))) ++end;
  return text_.substr(position_, end - position_);
}

std::string_view MilScanner::peek_number() const {
  size_t end = position_;
  while (end < text_.size() && is_in_number(text_[end])) ++end;
  return text_.substr(position_, end - position_);
}

void MilScanner::expect(char symbol) {
  if (!accept(symbol)) fail_expecting(fmt::format("'{}'", symbol));
}

void MilScanner::expect(std::string_view token) {
  const std::string_view next = is_letter(token[0]) ? peek_name() : text_.substr(position_, token.size());
  if (next != token) fail_expecting(fmt::format("'{}'", token));
  advance(token.size());
}

std::string_view MilScanner::name(std::string_view what) {
  const std::string_view token = peek_name();
  if (token.empty()) fail_expecting(what);
  advance(token.size());
  return token;
}

size_t MilScanner::end_of_string(size_t start) {
  for (size_t at = start + 1; at < text_.size(); ++at) {
    if (text_[at] == '"') return at + 1;
    if (text_[at] == '\\') ++at;
    if (at < text_.size() && text_[at] == '\n') ++line_;
  }
  last_token_ = start;
  fail("this string has no closing quote; the file may be cut short");
}

std::string MilScanner::string() {
  if (peek() != '"') fail_expecting("a string");
  const size_t end = end_of_string(position_);
  std::string value;
  for (size_t at = position_ + 1; at + 1 < end; ++at) {
    if (text_[at] == '\\' && (text_[at + 1] == '"' || text_[at + 1] == '\\')) ++at;
    value += text_[at];
  }
  advance(end - position_);
  return value;
}

double MilScanner::number() {
  const std::string_view token = peek_number();
  const bool is_negative = token.starts_with('-');
  std::string_view digits = token.substr(is_negative || token.starts_with('+') ? 1 : 0);
  const bool is_hex = digits.starts_with("0x") || digits.starts_with("0X");
  if (is_hex) digits.remove_prefix(2);
  double value = 0;
  if (digits.starts_with('-') ||
      !parse_all(digits, value, is_hex ? std::chars_format::hex : std::chars_format::general)) {
    fail_expecting("a number");
  }
  advance(token.size());
  return is_negative ? -value : value;
}

template <class Integer>
Integer MilScanner::whole_number() {
  const std::string_view token = peek_number();
  Integer value = 0;
  if (!parse_all(token, value)) fail_expecting(std::is_signed_v<Integer> ? "an integer" : "an integer of 0 or more");
  advance(token.size());
  return value;
}

int64_t MilScanner::integer() { return whole_number<int64_t>(); }

std::uint64_t MilScanner::unsigned_integer() { return whole_number<std::uint64_t>(); }

void MilScanner::skip_group(char open, char close) {
  expect(open);
  for (size_t depth = 1; !at_end();) {
    const char c = text_[position_];
    if (c == close && --depth == 0) return advance(1);
    if (c == open) ++depth;
    if (c == '\n') ++line_;
    position_ = c == '"' ? end_of_string(position_) : position_ + 1;
  }
  expect(close);
}

void MilScanner::fail_expecting(std::string_view what) {
  constexpr size_t kShownCharacters = 40;
  last_token_ = position_;
  if (at_end()) fail("the text ends where {} is expected; the file is cut short", what);
  const auto byte = static_cast<unsigned char>(peek());
  if (byte < ' ' || byte > '~') fail("expected {}, found the byte 0x{:02X}", what, byte);
  fail("expected {}, found '{}'", what,
       text_.substr(position_, std::clamp<size_t>(peek_number().size(), 1, kShownCharacters)));
}

std::string MilScanner::place() const {
  const std::string_view before = text_.substr(0, last_token_);
  return fmt::format("{}:{}", std::ranges::count(before, '\n') + 1, last_token_ - (before.rfind('\n') + 1) + 1);
}

}  // namespace milrun::formats
