// The scores of a photo for a model's classes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tasks/common/scores.h"
#include "tasks/vision/photo_model.h"

namespace milrun::tasks {

/// Any number of threads may use it.
class ImageClassifier {
 public:
  /// Whether the folder's one model takes a photo, and is known to give a score for each class. This fetches no weights.
  static bool fits(const ModelFolder& folder);

  /// `classes` replaces the names in the model or its files.
  explicit ImageClassifier(const PhotoBundle& bundle, std::vector<std::string> classes = {});

  const Model& model() const { return model_.model(); }
  /// "LABEL_0" and so on, if nothing names them.
  const std::vector<std::string>& classes() const { return classes_; }
  bool classes_are_named() const { return classes_are_named_; }

  /// Probabilities, in the order of the classes.
  Scores classify(const Photo& photo, const std::function<bool()>& cancelled = {}) const;

 private:
  PhotoModel model_;
  std::vector<std::string> classes_;
  bool classes_are_named_ = true;
  std::string output_;
};

}  // namespace milrun::tasks
