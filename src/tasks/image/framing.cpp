#include "tasks/image/framing.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace milrun::tasks {

Scaling parse_scaling(std::string_view name) {
  if (name == "stretch") return Scaling::kStretch;
  if (name == "crop") return Scaling::kCrop;
  if (name == "fit") return Scaling::kFit;
  fail_input("the scaling '{}' is unknown; expected stretch, crop or fit", name);
}

Interpolation parse_interpolation(std::string_view name) {
  if (name == "nearest") return Interpolation::kNearest;
  if (name == "bilinear") return Interpolation::kBilinear;
  if (name == "bicubic") return Interpolation::kBicubic;
  if (name == "lanczos") return Interpolation::kLanczos;
  if (name == "opencv") return Interpolation::kOpenCvLinear;
  fail_input("the interpolation '{}' is unknown; expected nearest, bilinear, bicubic, lanczos or opencv", name);
}

// Each size is rounded as the libraries round it, since a photo that is half a pixel off moves a model's scores.
Placement place(Size photo, Size frame, const Framing& framing) {
  const auto enlarged = [&](int64_t length) {
    return static_cast<int64_t>(static_cast<double>(length) / framing.crop_fraction + 1e-9);
  };
  const Size whole{enlarged(frame.width), enlarged(frame.height)};
  Size scaled = whole;
  if (framing.scaling == Scaling::kCrop) {
    scaled = {std::max(whole.width, whole.height * photo.width / photo.height),
              std::max(whole.height, whole.width * photo.height / photo.width)};
  } else if (framing.scaling == Scaling::kFit) {
    const double ratio = std::min(static_cast<double>(whole.width) / static_cast<double>(photo.width),
                                  static_cast<double>(whole.height) / static_cast<double>(photo.height));
    const auto fitted = [&](int64_t length) {
      return std::max<int64_t>(std::llrint(static_cast<double>(length) * ratio), 1);
    };
    scaled = {fitted(photo.width), fitted(photo.height)};
  }
  const auto corner = [&](int64_t room) -> int64_t {
    return room >= 0 || framing.floors_margin ? room / 2 : std::llrint(static_cast<double>(room) / 2);
  };
  return {.photo = photo,
          .scaled = scaled,
          .frame = frame,
          .left = corner(frame.width - scaled.width),
          .top = corner(frame.height - scaled.height)};
}

}  // namespace milrun::tasks
