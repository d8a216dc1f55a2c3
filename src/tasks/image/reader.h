// The reader of image files that the command, Python and the server share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tasks/image/image.h"

namespace milrun::tasks {

/// For messages.
inline constexpr std::string_view kImageFormats = "PNG, JPEG, WebP, TIFF, BMP, GIF, HEIC or AVIF";

/// The pixels as a file stores them, and what says how to show them.
struct StoredImage {
  Image image;
  int orientation = 1;  ///< As in EXIF, from 1 to 8.
  std::string profile;  ///< An ICC profile. Empty means sRGB.
};

/// What an EXIF orientation asks for. The flips are along the axes of the upright image.
struct Turn {
  explicit Turn(int orientation)
      : is_transposed(orientation >= 5 && orientation <= 8),
        flips_x(orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7),
        flips_y(orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) {}

  bool is_transposed;
  bool flips_x;
  bool flips_y;
};

/// By its first bytes.
bool is_image_file(std::string_view file);

/// The first frame or page, as displayed.
Image decode_image(std::string_view file, std::int64_t max_pixels = Image::kMaxPixels);

/// Upright, in sRGB and opaque. The layout is kRgba or kGrayFloat.
Image as_displayed(StoredImage stored);

/// Viewers take missing or damaged data as 1, upright, and so does this.
int orientation_in(std::string_view exif);

}  // namespace milrun::tasks
