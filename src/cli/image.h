// Image outputs as PNG files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun::cli {

/// Rows of red, green and blue bytes, from the top.
struct RgbImage {
  std::int64_t width = 0;
  std::int64_t height = 0;
  std::vector<std::uint8_t> bytes;
};

/// Rounds, and clamps to 0 and 255.
RgbImage to_image(const Tensor& tensor, ColorLayout color);

std::string encode_png(const RgbImage& image);

}  // namespace milrun::cli
