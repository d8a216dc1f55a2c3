#pragma once

#include <cstdint>

#include "core/function_ref.h"
#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// What lies outside an image.
enum class Outside : std::uint8_t {
  kConstant,      ///< `GridSampling::constant`, which points near the edge blend with.
  kBorder,        ///< The nearest pixel.
  kReflection,    ///< A mirror on the centres of the outermost pixels.
  kSymmetric,     ///< A mirror on their outer edges.
  kExtrapolated,  ///< `GridSampling::constant`, for every point past the centres of the outermost pixels.
};

struct GridSampling {
  bool nearest = false;  ///< Else bilinear.
  Outside outside = Outside::kConstant;
  float constant = 0;
};

/// A place in one of several images. Whole numbers are the centres of pixels.
struct ImagePoint {
  int64_t image;
  double x;
  double y;
};

/// Reads `x`, dense [images, channels, height, width] with at least one pixel, at point(i, j) for each place of
/// `out`, dense [i, channels, j]. A point that is NaN, or infinite under a mirror, gives NaN.
void grid_sample(const Context& context, const TensorRef& x, const GridSampling& sampling,
                 FunctionRef<ImagePoint(int64_t, int64_t)> point, const TensorRef& out);

}  // namespace milrun::kernels
