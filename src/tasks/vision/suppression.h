// Non-maximum suppression of a detector's boxes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tasks/image/framing.h"

namespace milrun::tasks {

/// A box that a model proposes, in the pixels of the model's frame.
struct Proposal {
  std::int64_t row = 0;  ///< In the model's output.
  std::int64_t class_index = 0;
  float score = 0;
  Point centre;
  float width = 0;
  float height = 0;
  std::optional<float> angle;  ///< Of a rotated box: radians, clockwise.
};

struct Suppression {
  std::optional<double> iou;  ///< If empty, no box suppresses another.
  bool class_agnostic = false;
  std::int64_t max_kept = INT64_MAX;
};

/// The boxes that no better box overlaps, the best first. `cancelled` is as in CallOptions.
std::vector<Proposal> suppress(std::vector<Proposal> proposals, const Suppression& rules,
                               const std::function<bool()>& cancelled);

}  // namespace milrun::tasks
