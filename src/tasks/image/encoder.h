// Writes image files. They hold pixels only, with no EXIF data or other metadata.
#pragma once

#include <cstdint>
#include <string>

#include "tasks/image/image.h"

namespace milrun::tasks {

/// `rgb` has rows of red, green and blue bytes, from the top.
std::string encode_png(const std::uint8_t* rgb, std::int64_t width, std::int64_t height);

/// These three take the layout kRgba, and leave out the alpha.
void copy_rgb(const Image& image, std::uint8_t* rgb);
std::string encode_png(const Image& image);
std::string encode_jpeg(const Image& image);

}  // namespace milrun::tasks
