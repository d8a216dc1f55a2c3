// How a photo of any size becomes an image of the size that a model takes, and where it then lies in that image.
#pragma once

#include <cstdint>
#include <string_view>

namespace milrun::tasks {

/// Vision's scaleFill, centerCrop and scaleFit.
enum class Scaling : std::uint8_t { kStretch, kCrop, kFit };

/// All but the last are Pillow's filters, which average over as many pixels as the image shrinks by.
enum class Interpolation : std::uint8_t {
  kNearest,
  kBilinear,
  kBicubic,
  kLanczos,
  kOpenCvLinear,  ///< Reads two pixels each way, however much the image shrinks.
};

/// Reads "stretch", "crop" or "fit".
Scaling parse_scaling(std::string_view name);
/// Reads "nearest", "bilinear", "bicubic", "lanczos" or "opencv".
Interpolation parse_interpolation(std::string_view name);

struct Size {
  std::int64_t width = 0;
  std::int64_t height = 0;

  bool operator==(const Size&) const = default;
};

struct Framing {
  Scaling scaling = Scaling::kStretch;
  Interpolation interpolation = Interpolation::kBilinear;
  /// The photo is scaled for a frame that is larger by this factor's inverse, and the centre is kept. timm's crop_pct.
  double crop_fraction = 1;
  /// Of an odd margin, transformers always leaves the smaller half before the crop. torchvision rounds to even.
  bool floors_margin = false;
  std::uint8_t border = 0;  ///< The gray level around a fitted photo.
  /// A JPEG file is decoded at down to an eighth of its size, as long as that is no smaller than the scaled photo.
  bool drafts = false;
};

struct Point {
  float x = 0;
  float y = 0;
};

/// Coordinates run from 0 at the left or top edge, to the width or height at the other.
struct Placement {
  Size photo;   ///< Upright.
  Size scaled;  ///< The whole photo, at the scale of the frame.
  Size frame;   ///< The model's image.
  /// The corner of the scaled photo in the frame. It is negative where the photo is cropped.
  std::int64_t left = 0;
  std::int64_t top = 0;

  /// From the frame's pixels to the photo's. The result may lie outside the photo.
  Point to_photo(Point point) const {
    return {static_cast<float>((static_cast<double>(point.x) - left) * photo.width / scaled.width),
            static_cast<float>((static_cast<double>(point.y) - top) * photo.height / scaled.height)};
  }
};

Placement place(Size photo, Size frame, const Framing& framing);

}  // namespace milrun::tasks
