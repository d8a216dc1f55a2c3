// Image files as inputs and outputs. Only the command links the image libraries.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun::cli {

/// Rows of red, green and blue bytes, from the top. A gray image has three equal channels.
struct Image {
  static constexpr int kChannels = 3;
  static constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;

  Image() = default;
  /// Black. It throws if the size is 0 or absurd.
  Image(std::int64_t width, std::int64_t height, std::int64_t max_pixels = kMaxPixels);

  std::uint8_t* pixel(std::int64_t x, std::int64_t y) { return &bytes[(y * width + x) * kChannels]; }
  const std::uint8_t* pixel(std::int64_t x, std::int64_t y) const { return &bytes[(y * width + x) * kChannels]; }

  std::int64_t width = 0;
  std::int64_t height = 0;
  std::vector<std::uint8_t> bytes;
};

bool is_image_file(std::string_view file);

/// Decodes PNG or JPEG, turned as its EXIF orientation says. Alpha is dropped, and 16 bits are rounded to 8.
Image decode_image(std::string_view file, std::int64_t max_pixels = Image::kMaxPixels);

std::string encode_png(const Image& image);

/// Bilinear, averaging over all the pixels that a smaller image's pixel covers.
Image resize(const Image& image, std::int64_t width, std::int64_t height);

/// [1, channels, height, width], from 0 to 255.
Tensor to_tensor(const Image& image, ColorLayout color);

/// Rounds, and clamps to 0 and 255.
Image to_image(const Tensor& tensor, ColorLayout color);

}  // namespace milrun::cli
