#include "tasks/vision/draw_labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tasks/image/lettering.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

/// What lines and text are sized by. A panorama counts as no wider than twice its height.
float picture_extent(Size picture) {
  const auto [shorter, longer] = std::minmax(picture.width, picture.height);
  return static_cast<float>(shorter + std::min(longer, 2 * shorter)) / 2;
}

std::int64_t shared_pixels(const Area& a, const Area& b) {
  return std::max<std::int64_t>(std::min(a.right, b.right) - std::max(a.left, b.left), 0) *
         std::max<std::int64_t>(std::min(a.bottom, b.bottom) - std::max(a.top, b.top), 0);
}

}  // namespace

Rgb class_color(std::int64_t class_index) {
  // Their number is prime, so that classes a round number apart differ. Neighbours are far apart in hue.
  static constexpr std::array<Rgb, 19> kColors{{{20, 90, 255},
                                                {255, 140, 0},
                                                {0, 200, 90},
                                                {235, 30, 60},
                                                {160, 60, 240},
                                                {255, 215, 0},
                                                {0, 205, 225},
                                                {255, 70, 190},
                                                {150, 225, 20},
                                                {0, 125, 135},
                                                {255, 130, 115},
                                                {85, 40, 170},
                                                {90, 245, 190},
                                                {170, 85, 20},
                                                {120, 175, 255},
                                                {175, 10, 110},
                                                {40, 130, 30},
                                                {215, 160, 255},
                                                {175, 165, 0}}};
  return kColors[static_cast<std::uint64_t>(class_index) % kColors.size()];
}

std::int64_t stroke_width(Size picture) { return std::max(std::lround(picture_extent(picture) / 240), 1L); }

Labels::Labels(Size picture)
    : picture_(picture), text_size_(std::max(std::round(picture_extent(picture) / 36), 11.0F)) {}

Label Labels::of_text(std::string text, Rgb color) const {
  const Size size{text_width(text, text_size_) + 2 * padding(), std::lround(text_size_) + padding()};
  return {std::move(text), color, size};
}

Label Labels::of_class(std::int64_t class_index, std::string_view name, std::optional<float> score) const {
  constexpr size_t kLongest = 80;
  std::string shown = to_valid_utf8(name.substr(0, kLongest - unfinished_tail(name.substr(0, kLongest))));
  bool is_cut = name.size() > kLongest;
  if (shown.empty() || !can_write(shown)) {
    shown = fmt::format("class {}", class_index);
    is_cut = false;
  }
  const std::string ending = score ? fmt::format(" {:.2f}", *score) : "";
  for (size_t end = shown.size();; is_cut = true) {
    Label label = of_text(shown.substr(0, end) + (is_cut ? "…" : "") + ending, class_color(class_index));
    if (label.size.width <= picture_.width || end == 0) return label;
    previous_character(shown, end);
  }
}

void Labels::place(Label label, const std::vector<Point>& places) {
  // More than this cannot be read anyway, and each is compared with all before it.
  constexpr size_t kMostLabels = 1000;
  if (placed_.size() == kMostLabels) return;
  const auto inside = [](float place, std::int64_t room) {
    return place > 0 && room > 0 ? std::lround(std::min<float>(place, room)) : 0;
  };
  Area best;
  std::int64_t least = INT64_MAX;
  for (const Point& corner : places) {
    const std::int64_t left = inside(corner.x, picture_.width - label.size.width);
    const std::int64_t top = inside(corner.y, picture_.height - label.size.height);
    const Area area{left, top, left + label.size.width, top + label.size.height};
    std::int64_t covered = 0;
    for (const auto& earlier : placed_) covered += shared_pixels(area, earlier.second);
    if (covered >= least) continue;
    least = covered;
    best = area;
  }
  placed_.emplace_back(std::move(label), best);
}

void Labels::paint(Canvas& canvas) const {
  constexpr float kLight = 140;
  for (size_t i = placed_.size(); i-- > 0;) {
    const auto& [label, area] = placed_[i];
    canvas.fill(area, label.color);
    write_text(canvas, label.text, area.left + padding(), area.top + padding() / 2, text_size_,
               luma(label.color) > kLight ? Rgb{0, 0, 0} : Rgb{255, 255, 255});
  }
}

}  // namespace milrun::tasks
