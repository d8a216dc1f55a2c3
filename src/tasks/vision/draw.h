// Pictures of what a model finds in a photo. They have the photo's size, and the layout kRgba.
#pragma once

#include <cstdint>
#include <string_view>

#include "tasks/image/image.h"
#include "tasks/vision/detection.h"

namespace milrun::tasks {

/// It throws unless the photo has the size that `detections` names.
Image draw_detections(const Image& photo, const Detections& detections);

/// Writes a class and its score in the top left corner.
Image draw_class(const Image& photo, std::int64_t class_index, std::string_view label, float score);

}  // namespace milrun::tasks
