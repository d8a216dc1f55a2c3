// Paints shapes with smooth edges on a copy of an image. Whatever lies outside the image is left out.
#pragma once

#include <array>
#include <cstdint>

#include "tasks/image/framing.h"
#include "tasks/image/image.h"

namespace milrun::tasks {

using Rgb = std::array<std::uint8_t, 3>;

/// Whole pixels, up to but without `right` and `bottom`.
struct Area {
  std::int64_t left = 0;
  std::int64_t top = 0;
  std::int64_t right = 0;
  std::int64_t bottom = 0;
};

class Canvas {
 public:
  /// The image is one that `as_displayed` gave.
  explicit Canvas(const Image& image);

  Size size() const { return {image_.width(), image_.height()}; }
  Image finish() && { return std::move(image_); }

  /// The pixel must lie inside the image.
  void blend(std::int64_t x, std::int64_t y, Rgb color, float opacity) {
    std::uint8_t* pixel = image_.pixel(x, y);
    for (std::size_t i = 0; i < color.size(); ++i) pixel[i] = to_byte(pixel[i] + (color[i] - pixel[i]) * opacity);
  }
  void fill(Area area, Rgb color, float opacity = 1);
  /// It has round ends, so a line of no length is a dot.
  void line(Point from, Point to, float width, Rgb color);
  void remove_colors();

 private:
  Image image_;
};

/// The brightness that the eye sees, from 0 to 255.
inline float luma(Rgb color) { return 0.299F * color[0] + 0.587F * color[1] + 0.114F * color[2]; }

}  // namespace milrun::tasks
