#pragma once

#include <string>
#include <string_view>

#include "cli/image.h"

namespace milrun::cli {

/// The pixels as the file stores them.
struct StoredImage {
  Image image;
  std::string exif;  ///< From its TIFF header on; empty if there is none.
};

StoredImage decode_png(std::string_view file, std::int64_t max_pixels);
StoredImage decode_jpeg(std::string_view file, std::int64_t max_pixels);

}  // namespace milrun::cli
