#include "tasks/image/canvas.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace milrun::tasks {

Canvas::Canvas(const Image& image) : image_(image.width(), image.height(), image.layout()) {
  std::memcpy(image_.data(), image.data(), image.size_bytes());
  if (image_.layout() == Image::Layout::kGrayFloat) round_gray(image_);
}

void Canvas::fill(Area area, Rgb color, float opacity) {
  for (auto y = std::max<std::int64_t>(area.top, 0); y < std::min(area.bottom, image_.height()); ++y) {
    for (auto x = std::max<std::int64_t>(area.left, 0); x < std::min(area.right, image_.width()); ++x)
      blend(x, y, color, opacity);
  }
}

void Canvas::line(Point from, Point to, float width, Rgb color) {
  const double run = static_cast<double>(to.x) - from.x;
  const double rise = static_cast<double>(to.y) - from.y;
  const double squared_length = run * run + rise * rise;
  if (!std::isfinite(squared_length)) return;
  const double reach = (width + 1.0) / 2;
  const auto index = [](double place, std::int64_t size) {
    return static_cast<std::int64_t>(std::clamp<double>(place, 0, size));
  };
  const std::int64_t bottom = index(std::max(from.y, to.y) + reach + 1, image_.height());
  for (std::int64_t y = index(std::min(from.y, to.y) - reach, image_.height()); y < bottom; ++y) {
    const double down = y + 0.5 - from.y;
    // Only the part of the line that comes near this row can colour it.
    const double first = from.x + run * (rise == 0 ? 0 : std::clamp((down - reach) / rise, 0.0, 1.0));
    const double last = from.x + run * (rise == 0 ? 1 : std::clamp((down + reach) / rise, 0.0, 1.0));
    const std::int64_t right = index(std::max(first, last) + reach + 1, image_.width());
    for (std::int64_t x = index(std::min(first, last) - reach, image_.width()); x < right; ++x) {
      const double across = x + 0.5 - from.x;
      const double along =
          squared_length == 0 ? 0 : std::clamp((across * run + down * rise) / squared_length, 0.0, 1.0);
      // hypot would need glibc 2.35, which is newer than the wheels may ask for.
      const double cover = reach - std::sqrt(std::pow(across - along * run, 2) + std::pow(down - along * rise, 2));
      if (cover > 0) blend(x, y, color, static_cast<float>(std::min(cover, 1.0)));
    }
  }
}

void Canvas::remove_colors() {
  image_.for_each_pixel(
      [](std::uint8_t* pixel) { std::fill_n(pixel, Image::kAlpha, to_byte(luma({pixel[0], pixel[1], pixel[2]}))); });
}

}  // namespace milrun::tasks
