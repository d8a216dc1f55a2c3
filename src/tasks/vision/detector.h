// The objects in a photo, from a detector of any of the kinds that docs/detect.md lists.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tasks/vision/detection.h"
#include "tasks/vision/photo_model.h"

namespace milrun::tasks {

class DetectorHead;

/// Whatever is left empty is as the model expects.
struct DetectOptions {
  std::optional<double> min_score;
  /// Of two boxes whose intersection over union is greater, the worse is suppressed.
  std::optional<double> iou;
  std::optional<std::int64_t> max_detections;
  /// Whether a box suppresses those of other classes too.
  std::optional<bool> class_agnostic;
};

/// Any number of threads may use it.
class Detector {
 public:
  /// Whether the folder's one model takes a photo, and gives boxes, segments or depth. This fetches no weights.
  static bool fits(const ModelFolder& folder);

  /// `classes` replaces the names in the model or its files.
  explicit Detector(const PhotoBundle& bundle, std::vector<std::string> classes = {});

  const Model& model() const { return model_.model(); }
  /// Empty if nothing names them. The labels are then "LABEL_0" and so on.
  const std::vector<std::string>& classes() const { return classes_; }

  Detections detect(const Photo& photo, const DetectOptions& options = {},
                    const std::function<bool()>& cancelled = {}) const;

 private:
  PhotoModel model_;
  std::vector<std::string> classes_;
  std::shared_ptr<const DetectorHead> head_;
};

}  // namespace milrun::tasks
