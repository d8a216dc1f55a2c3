// What Python does with strings, on valid UTF-8.
#pragma once

#include <cstddef>
#include <string_view>

namespace milrun::tasks::jinja {

std::string_view strip_start(std::string_view text);
std::string_view strip_end(std::string_view text);

/// Without any of `characters` there.
std::string_view strip_start(std::string_view text, std::string_view characters);
std::string_view strip_end(std::string_view text, std::string_view characters);

/// Unlike `std::string_view::find`, it takes linear time whatever the bytes are.
size_t position_of(std::string_view text, std::string_view part);

}  // namespace milrun::tasks::jinja
