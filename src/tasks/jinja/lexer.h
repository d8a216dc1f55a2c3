// Splits a Jinja template into text, and the tokens inside its tags.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace milrun::tasks::jinja {

struct Token {
  enum class Kind : std::uint8_t { kText, kString, kNumber, kName, kSymbol, kEnd };

  Kind kind;
  std::string text;  ///< The brackets of tags are symbols, without their "-" or "+".
  int line = 0;
};

/// Treats white space as transformers has Jinja do, with `trim_blocks` and `lstrip_blocks`. The last token is kEnd.
std::vector<Token> tokens_of(std::string_view source);

}  // namespace milrun::tasks::jinja
