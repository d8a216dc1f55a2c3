// One decoder for each format. Each checks the declared size before it allocates, and refuses a file that is truncated.
#pragma once

#include <cstdint>
#include <string_view>

#include "tasks/image/reader.h"

namespace milrun::tasks {

/// What stands before EXIF data in a JPEG, and often elsewhere.
inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

StoredImage decode_bmp(std::string_view file, std::int64_t max_pixels);
StoredImage decode_gif(std::string_view file, std::int64_t max_pixels);
StoredImage decode_heif(std::string_view file, std::int64_t max_pixels);
StoredImage decode_jpeg(std::string_view file, std::int64_t max_pixels);
StoredImage decode_png(std::string_view file, std::int64_t max_pixels);
StoredImage decode_tiff(std::string_view file, std::int64_t max_pixels);
StoredImage decode_webp(std::string_view file, std::int64_t max_pixels);

}  // namespace milrun::tasks
