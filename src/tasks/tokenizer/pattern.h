// What a tokenizer looks for in a text: a string, a regular expression or a class of characters.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace milrun::tasks {

struct Match {
  size_t begin = 0;
  size_t end = 0;
};

/// Gives the matches, in order and without overlap.
using Pattern = std::function<std::vector<Match>(std::string_view text)>;

Pattern literal_pattern(std::string_view literal);
/// In Oniguruma's dialect, which tokenizer files use. The text must be valid UTF-8.
Pattern regex_pattern(std::string_view regex);
/// Each such character is a match of its own.
Pattern character_pattern(bool (*test)(char32_t));
/// Reads {"String": ...} or {"Regex": ...}.
Pattern read_pattern(JsonView json);

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view replacement);

}  // namespace milrun::tasks
