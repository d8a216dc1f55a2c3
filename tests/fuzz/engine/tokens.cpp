#include "fuzz/engine/tokens.h"

#include <algorithm>
#include <cctype>

namespace milrun::fuzz {
namespace {

bool is_one_of(std::string_view token, std::string_view symbols) {
  return token.size() == 1 && symbols.find(token[0]) != std::string_view::npos;
}

bool is_in_word(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-' || c == '+'; }

size_t length_of_token(std::string_view text) {
  if (text.starts_with("->")) return 2;
  size_t length = 1;
  if (text[0] == '"') {
    while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
    return std::min(length + 1, text.size());
  }
  while (is_in_word(text[0]) && length < text.size() && is_in_word(text[length])) ++length;
  return length;
}

}  // namespace

Tokens::Tokens(std::string_view text) : text_(text) {
  for (size_t at = 0; (at = text.find_first_not_of(" \t\r\n", at)) < text.size(); at += tokens_.back().size()) {
    tokens_.push_back(text.substr(at, length_of_token(text.substr(at))));
  }
}

bool Tokens::is_word(int at) const {
  return !(*this)[at].empty() && std::isalpha(static_cast<unsigned char>(tokens_[at][0])) != 0;
}

bool Tokens::is_number(int at) const {
  const std::string_view token = (*this)[at];
  return !token.empty() && token != "->" && is_one_of(token.substr(0, 1), "-0123456789?");
}

bool Tokens::opens(int at) const { return is_one_of((*this)[at], "([{<"); }

bool Tokens::closes(int at) const { return is_one_of((*this)[at], ")]}>"); }

int Tokens::end_of_phrase(int first) const {
  int at = first;
  for (int depth = 0; at < size() && (depth > 0 || !(closes(at) || is_one_of(tokens_[at], ",;"))); ++at) {
    depth += static_cast<int>(opens(at)) - static_cast<int>(closes(at));
  }
  return at;
}

int Tokens::opener_of(int at) const {
  for (int depth = 1; depth > 0 && --at >= 0;) depth += static_cast<int>(closes(at)) - static_cast<int>(opens(at));
  return at;
}

std::string_view Tokens::text_of(int first, int end) const {
  return end <= first ? ""
                      : text_.substr(offset_of(first), offset_of(end - 1) + (*this)[end - 1].size() - offset_of(first));
}

std::string Tokens::replaced(int first, int end, std::string_view other) const {
  return std::string(text_).replace(offset_of(first), text_of(first, end).size(), other);
}

std::string Tokens::replaced_everywhere(int first, std::string_view other) const {
  std::string text(text_);
  for (int at = size() - 1; at >= first; --at) {
    if (tokens_[at] == tokens_[first]) text.replace(offset_of(at), tokens_[at].size(), other);
  }
  return text;
}

}  // namespace milrun::fuzz
