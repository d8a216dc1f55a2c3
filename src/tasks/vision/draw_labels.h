// The colours and the labels of a picture.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/image/canvas.h"

namespace milrun::tasks {

Rgb class_color(std::int64_t class_index);

/// The width of lines in a picture of this size, in pixels.
std::int64_t stroke_width(Size picture);

/// Text on a plate of colour.
struct Label {
  std::string text;
  Rgb color{};
  Size size;
};

/// Keeps labels inside the picture and, where it can, off each other. The first that is placed ends up on top.
class Labels {
 public:
  explicit Labels(Size picture);

  /// The label is shortened to fit the picture. One that the font cannot write becomes "class N".
  Label of_class(std::int64_t class_index, std::string_view name, std::optional<float> score) const;
  Label of_text(std::string text, Rgb color) const;

  /// Takes the first of `places`, its top left corners, that covers the least of the earlier labels.
  void place(Label label, const std::vector<Point>& places);
  void paint(Canvas& canvas) const;

 private:
  std::int64_t padding() const { return static_cast<std::int64_t>(text_size_ / 4); }

  Size picture_;
  float text_size_;
  std::vector<std::pair<Label, Area>> placed_;
};

}  // namespace milrun::tasks
