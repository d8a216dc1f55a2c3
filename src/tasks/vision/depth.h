// Depth maps, laid over a photo.
#pragma once

#include <span>
#include <utility>

#include "tasks/vision/detection.h"

namespace milrun::tasks {

/// From a map that covers the model's frame. Whatever was cropped off the photo is NaN.
DepthMap depth_of_photo(std::span<const float> values, Size map, const Placement& placement);

/// Bilinear.
DepthMap scale_depth(const DepthMap& depth, Size size);

/// The least and the greatest finite value, once this fraction of them is left out at each end. NaN if there is none.
std::pair<float, float> depth_range(const DepthMap& depth, double outliers = 0);

}  // namespace milrun::tasks
