// What a detector, a segmentation model or a depth model finds in a photo. All places are in the upright photo's
// pixels.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tasks/image/framing.h"

namespace milrun::tasks {

struct Box {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
};

struct KeyPoint {
  Point place;
  float score = 1;
};

/// COCO's run-length encoding of a mask as large as the photo: the lengths of the runs down each column in turn. They
/// lie outside and inside by turns, and the first is outside.
struct Mask {
  std::vector<std::uint32_t> runs;
};

struct Detection {
  std::int64_t class_index = 0;
  std::string label;
  float score = 0;
  Box box;
  std::vector<Point> corners;  ///< The four of a rotated box, which `box` then encloses.
  std::vector<KeyPoint> key_points;
  std::optional<Mask> mask;
};

/// It covers the photo, at the resolution of the model's output. The rows come from the top.
struct DepthMap {
  Size size;
  std::vector<float> values;
};

struct Detections {
  Size photo;
  /// The best first. A segmentation model gives one for each class that it sees.
  std::vector<Detection> found;
  std::optional<DepthMap> depth;
  bool are_segments = false;  ///< Each is all the pixels of a class, and its box only encloses them.
};

}  // namespace milrun::tasks
