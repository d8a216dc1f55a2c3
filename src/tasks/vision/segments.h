// Splits a photo into the classes that a segmentation model sees. Each map covers the model's whole frame.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tasks/vision/detection.h"

namespace milrun::tasks {

/// Logits or probabilities, for each class at each element of a map.
struct ClassScores {
  std::span<const float> values;
  Size map;
  std::int64_t classes = 0;
  bool classes_come_last = false;

  float at(std::int64_t element, std::int64_t index) const {
    return values[classes_come_last ? element * classes + index : index * map.width * map.height + element];
  }
};

// Each of these gives a detection with a class index, a score and a mask, for each class that has a pixel.

/// A pixel gets the class of the nearest element. The scores are 1.
std::vector<Detection> segments_of_ids(std::span<const float> ids, Size map, const Placement& placement);

/// A pixel gets the class whose bilinear score is best. A class's score is its mean probability where it wins.
std::vector<Detection> segments_of_scores(const ClassScores& scores, const Placement& placement);

/// The foreground is class 0. `opaque` is the value of a probability of 1, or 0 for logits.
std::vector<Detection> segments_of_matte(std::vector<float> matte, float opaque, Size map, const Placement& placement);

}  // namespace milrun::tasks
