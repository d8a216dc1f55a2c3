#include "tasks/speech/one_line.h"

#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {

std::string one_line(std::string_view bytes) {
  std::string line;
  bool after_gap = false;
  for (size_t at = 0; at < bytes.size();) {
    const char32_t point = next_character(bytes, at);
    const bool is_gap = point <= ' ' || (point >= 0x7F && point <= 0x9F) || point == 0x2028 || point == 0x2029;
    if (!is_gap) {
      if (after_gap && !line.empty()) line += ' ';
      append_character(line, point);
    }
    after_gap = is_gap;
  }
  return line;
}

}  // namespace milrun::tasks
