#include "tasks/speech/one_line.h"

#include <utf8proc.h>

namespace milrun::tasks {

std::string one_line(std::string_view bytes) {
  std::string line;
  bool after_gap = false;
  while (!bytes.empty()) {
    utf8proc_int32_t point = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                                         static_cast<utf8proc_ssize_t>(bytes.size()), &point);
    const bool is_valid = length > 0;
    const bool is_gap = point <= ' ' || (point >= 0x7F && point <= 0x9F) || point == 0x2028 || point == 0x2029;
    if (is_valid && is_gap) {
      after_gap = true;
    } else {
      if (after_gap && !line.empty()) line += ' ';
      after_gap = false;
      line += is_valid ? bytes.substr(0, length) : "\uFFFD";
    }
    bytes.remove_prefix(is_valid ? length : 1);
  }
  return line;
}

}  // namespace milrun::tasks
