#include "tasks/speech/qwen/reply.h"

#include <algorithm>

#include "tasks/speech/languages.h"
#include "tasks/speech/one_line.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks::qwen {
namespace {

constexpr std::size_t kRepeats = 20;
constexpr double kMostRepeatsInSecond = 5;
constexpr std::size_t kLongestPattern = 20;

/// How many times in a row `text` starts with its first `length` characters.
std::size_t count_repeats(std::u32string_view text, std::size_t length) {
  if (length > text.size()) return 0;
  return (std::mismatch(text.begin() + length, text.end(), text.begin()).first - text.begin()) / length;
}

std::u32string collapse(std::u32string_view text, std::size_t longest_pattern, std::size_t least_repeats) {
  std::u32string result;
  while (!text.empty()) {
    std::size_t length = 1;
    while (length <= longest_pattern && count_repeats(text, length) < least_repeats) ++length;
    const bool is_found = length <= longest_pattern;
    result += text.substr(0, is_found ? length : 1);
    text.remove_prefix(is_found ? length * count_repeats(text, length) : 1);
  }
  return result;
}

}  // namespace

std::string language_of(std::string_view header) {
  constexpr std::string_view kLabel = "language ";
  const std::size_t at = header.find(kLabel);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(at + kLabel.size());
  return language_code(one_line(header.substr(0, header.find('\n'))));
}

std::string collapse_repeats(std::string_view text, double seconds) {
  const std::size_t repeats = std::max(kRepeats, static_cast<std::size_t>(seconds * kMostRepeatsInSecond));
  std::u32string characters;
  for (std::size_t at = 0; at < text.size();) characters += next_character(text, at);
  std::string result;
  for (const char32_t character : collapse(collapse(characters, 1, repeats + 1), kLongestPattern, repeats)) {
    append_character(result, character);
  }
  return result;
}

}  // namespace milrun::tasks::qwen
