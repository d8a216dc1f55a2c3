// A photo for a task. A file stays undecoded until the task knows how much of it is needed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "core/mapped_file.h"
#include "tasks/image/framing.h"
#include "tasks/image/image.h"

namespace milrun::tasks {

/// Those for which a folder is searched, such as ".jpg".
const std::vector<std::string>& photo_extensions();

/// It belongs to one thread at a time.
class Photo {
 public:
  /// "-" is standard input. Errors name the file.
  static Photo from_file(const std::filesystem::path& path);
  /// The contents of a file, which must outlive the photo.
  static Photo from_bytes(std::string_view file, std::int64_t max_pixels = Image::kMaxPixels);
  /// Pixels that `as_displayed` gave.
  explicit Photo(Image image) : image_(std::move(image)) {}

  /// All the pixels, as displayed. They are decoded once, and kept.
  const Image& pixels() const;

  /// The model's image. `placement_for` is given the size of the upright photo.
  Image framed(const Framing& framing, FunctionRef<Placement(Size)> placement_for) const;

  /// For this photo alone, in place of the task's.
  std::optional<Scaling> scaling;

 private:
  Photo() = default;

  /// Runs `read`, and puts the file's name in its errors.
  Image reading(FunctionRef<Image()> read) const;

  std::string name_;
  SharedBytes owner_;
  std::string_view file_;
  std::int64_t max_pixels_ = Image::kMaxPixels;
  mutable std::optional<Image> image_;
};

}  // namespace milrun::tasks
