#pragma once

#include <string>
#include <string_view>

namespace milrun::tasks {

/// `bytes` as trimmed, valid UTF-8 in which each run of spaces, line breaks and control characters is one space.
std::string one_line(std::string_view bytes);

}  // namespace milrun::tasks
