// One decoder for each format. Each checks the declared size before it allocates, and refuses a file that is truncated.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "tasks/image/framing.h"
#include "tasks/image/reader.h"

namespace milrun::tasks {

/// What stands before EXIF data in a JPEG, and often elsewhere.
inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

inline constexpr std::string_view kJpegSignature = "\xFF\xD8\xFF";

StoredImage decode_bmp(std::string_view file, std::int64_t max_pixels);
StoredImage decode_gif(std::string_view file, std::int64_t max_pixels);
StoredImage decode_heif(std::string_view file, std::int64_t max_pixels);
StoredImage decode_jpeg(std::string_view file, std::int64_t max_pixels);
StoredImage decode_png(std::string_view file, std::int64_t max_pixels);
StoredImage decode_tiff(std::string_view file, std::int64_t max_pixels);
StoredImage decode_webp(std::string_view file, std::int64_t max_pixels);

/// A JPEG file a row at a time, so that a large photo can be shrunk without ever being held.
class JpegRows {
 public:
  /// Reads the header.
  JpegRows(std::string_view file, std::int64_t max_pixels);
  ~JpegRows();

  Size size() const;
  Image::Layout layout() const;
  int orientation() const;
  std::string profile() const;

  /// The image is decoded at 1/`reduction` of its size, rounded up; that is 1, 2, 4 or 8. Only the columns from `left`
  /// up to `right` of that will be right.
  void start(int reduction, std::int64_t left, std::int64_t right);
  /// `row` has room for all the columns.
  void read(std::uint8_t* row);

 private:
  class Decoder;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace milrun::tasks
