// The objects in a photo, from a detector of any of the kinds that docs/detect.md lists.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tasks/vision/dense.h"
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
  bool class_agnostic = false;
  /// If any are named, objects with other labels are left out.
  std::vector<std::string> only;
};

/// Any number of threads may use it.
class Detector {
 public:
  /// Whether the folder's one model takes a photo, and gives boxes, segments or depth. This fetches no weights.
  static bool fits(const ModelFolder& folder);

  /// `classes` replaces the names in the model or its files. `map` is as for DenseOutput.
  explicit Detector(const PhotoBundle& bundle, std::vector<std::string> classes = {}, std::string_view map = {});

  const Model& model() const { return model_.model(); }
  /// Empty if nothing names them. The labels are then "LABEL_0" and so on.
  const std::vector<std::string>& classes() const { return classes_; }
  bool gives_depth() const { return dense_ && dense_->is_depth(); }
  /// It has as many corners and key points as each detection of this model, and a mask if they do.
  const Detection& blank_detection() const;

  /// Throws if an option is out of range, or names a class that the model lacks.
  void check(const DetectOptions& options) const;

  Detections detect(const Photo& photo, const DetectOptions& options = {},
                    const std::function<bool()>& cancelled = {}) const;

  /// For `compare`, which calls the model itself: what reads the boxes in its outputs, by the default options. Each is
  /// a row of its centre, size and class. It is empty for a model that gives no boxes, or whose outputs are unclear.
  static std::function<Tensor(const TensorMap&)> box_reader(const PhotoBundle& bundle,
                                                            std::vector<std::string> classes);

 private:
  std::string label_of(std::int64_t class_index) const;
  Detections read_map(const PhotoCall& call, const DetectOptions& options) const;
  TensorMap threshold_inputs(const DetectOptions& options) const;

  PhotoModel model_;
  std::vector<std::string> classes_;
  // One of these two reads the outputs.
  std::shared_ptr<const DetectorHead> head_;
  std::optional<DenseOutput> dense_;
  // The inputs of a model that suppresses boxes itself. Each may be null.
  const Feature* score_input_ = nullptr;
  const Feature* iou_input_ = nullptr;
};

}  // namespace milrun::tasks
