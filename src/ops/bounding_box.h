#pragma once

#include <algorithm>
#include <cstdint>

namespace milrun::ops {

/// A detector's box. It suppresses one of the same label if their intersection over union exceeds a threshold.
struct BoundingBox {
  float left;
  float top;
  float right;
  float bottom;
  int32_t label;

  static BoundingBox around(float x, float y, float width, float height, int32_t label) {
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2, label};
  }

  float area() const { return (right - left) * (bottom - top); }

  bool suppresses(const BoundingBox& other, float threshold) const {
    const float width = std::min(right, other.right) - std::max(left, other.left);
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float shared = std::max(width, 0.0F) * std::max(height, 0.0F);
    return label == other.label && shared / (area() + other.area() - shared) > threshold;
  }
};

}  // namespace milrun::ops
