#include "tasks/jinja/strings.h"

#include <cstring>

#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks::jinja {
namespace {

/// Python counts ASCII's four separators too.
bool is_white(char32_t character, std::string_view /*bytes*/) {
  return is_space(character) || (character >= 0x1C && character <= 0x1F);
}

auto is_among(std::string_view characters) {
  return [=](char32_t, std::string_view bytes) { return position_of(characters, bytes) != std::string_view::npos; };
}

template <class Test>
std::string_view without_first(std::string_view text, const Test& goes) {
  while (!text.empty()) {
    size_t end = 0;
    const char32_t character = next_character(text, end);
    if (!goes(character, text.substr(0, end))) break;
    text.remove_prefix(end);
  }
  return text;
}

template <class Test>
std::string_view without_last(std::string_view text, const Test& goes) {
  while (!text.empty()) {
    size_t begin = text.size();
    const char32_t character = previous_character(text, begin);
    if (!goes(character, text.substr(begin))) break;
    text = text.substr(0, begin);
  }
  return text;
}

}  // namespace

std::string_view strip_start(std::string_view text) { return without_first(text, is_white); }

std::string_view strip_end(std::string_view text) { return without_last(text, is_white); }

std::string_view strip_start(std::string_view text, std::string_view characters) {
  return without_first(text, is_among(characters));
}

std::string_view strip_end(std::string_view text, std::string_view characters) {
  return without_last(text, is_among(characters));
}

size_t position_of(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  const void* found = text.empty() ? nullptr : memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace milrun::tasks::jinja
