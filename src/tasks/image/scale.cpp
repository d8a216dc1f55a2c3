#include "tasks/image/scale.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/checked.h"
#include "tasks/image/resampler.h"

namespace milrun::tasks {
namespace {

/// The horizontal and the vertical axis of the upright photo, of which 1/`reduction` is decoded.
std::pair<AxisScaling, AxisScaling> axes_of(const Placement& placement, int reduction = 1) {
  check_image_size(placement.frame.width, placement.frame.height, Image::kMaxPixels);
  const auto axis = [&](int64_t Size::* length, int64_t corner) {
    return AxisScaling{.source = ceil_div(placement.photo.*length, reduction),
                       .extent = static_cast<double>(placement.photo.*length) / reduction,
                       .scaled = placement.scaled.*length,
                       .begin = std::max<int64_t>(-corner, 0),
                       .end = std::min(placement.scaled.*length, placement.frame.*length - corner)};
  };
  return {axis(&Size::width, placement.left), axis(&Size::height, placement.top)};
}

/// `shown` is the part of the scaled photo that lies in the frame.
Image with_border(Image shown, const Placement& placement, std::uint8_t level) {
  if (Size{shown.width(), shown.height()} == placement.frame) return shown;
  Image frame(placement.frame.width, placement.frame.height, shown.layout());
  if (shown.layout() == Image::Layout::kGrayFloat) {
    std::fill_n(frame.floats(), frame.count(), level);
  } else {
    frame.for_each_pixel([&](std::uint8_t* pixel) { *std::fill_n(pixel, Image::kAlpha, level) = 255; });
  }
  for (int64_t y = 0; y < shown.height(); ++y) {
    std::memcpy(frame.pixel(std::max<int64_t>(placement.left, 0), std::max<int64_t>(placement.top, 0) + y),
                shown.pixel(0, y), shown.width() * Image::kPixelBytes);
  }
  return frame;
}

int draft_reduction(const Placement& placement) {
  const int64_t most =
      std::min(placement.photo.width / placement.scaled.width, placement.photo.height / placement.scaled.height);
  return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

}  // namespace

Image scale_to_frame(const Image& image, const Placement& placement, const Framing& framing) {
  const auto [across, down] = axes_of(placement);
  if (framing.interpolation == Interpolation::kOpenCvLinear)
    return with_border(resample_as_opencv(image, across, down), placement, framing.border);
  Resampler resampler(across, down, framing.interpolation, image.layout());
  for (int64_t y = 0; y < image.height(); ++y) resampler.add(image.pixel(0, y));
  return with_border(std::move(resampler).take(), placement, framing.border);
}

Image scale_to_frame(JpegRows& rows, const Placement& placement, const Framing& framing) {
  const int reduction = framing.drafts ? draft_reduction(placement) : 1;
  const Turn turn(rows.orientation());
  auto [across, down] = axes_of(placement, reduction);
  across.is_mirrored = turn.flips_x;
  down.is_mirrored = turn.flips_y;
  if (turn.is_transposed) std::swap(across, down);
  Resampler resampler(across, down, framing.interpolation, rows.layout(), turn.is_transposed);
  rows.start(reduction, resampler.columns().begin(), resampler.columns().end());
  const Image row(across.source, 1);
  // The rows below the crop are read too, so that a truncated file is refused here as it is elsewhere.
  for (int64_t y = 0; y < down.source; ++y) {
    rows.read(row.data());
    resampler.add(row.data());
  }
  Image shown = std::move(resampler).take();
  return with_border(as_displayed({std::move(shown), rows.orientation(), rows.profile()}), placement, framing.border);
}

Image resize(const Image& image, Size frame, Scaling scaling) {
  check_image_size(frame.width, frame.height, Image::kMaxPixels);
  const Framing framing{.scaling = scaling};
  return scale_to_frame(image, place({image.width(), image.height()}, frame, framing), framing);
}

}  // namespace milrun::tasks
