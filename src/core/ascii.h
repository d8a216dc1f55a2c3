// Letter case and spaces, for ASCII alone and whatever the locale.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace milrun {

constexpr char lower_letter(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), lower_letter);
  return lower;
}

inline bool same_letters(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower_letter, lower_letter);
}

/// Without any of `spaces` at either end.
inline std::string_view trimmed(std::string_view text, std::string_view spaces = " \t\n") {
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

}  // namespace milrun
