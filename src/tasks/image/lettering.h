// Writes a line of text on a canvas, in the font that is built in. `size` is the height of the line, in pixels.
#pragma once

#include <cstdint>
#include <string_view>

#include "tasks/image/canvas.h"

namespace milrun::tasks {

/// Whether the font has every character, and the text runs from left to right.
bool can_write(std::string_view text);

std::int64_t text_width(std::string_view text, float size);

void write_text(Canvas& canvas, std::string_view text, std::int64_t left, std::int64_t top, float size, Rgb color);

}  // namespace milrun::tasks
