// The scores of a photo for a model's classes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tasks/common/scores.h"
#include "tasks/vision/photo_model.h"

namespace milrun::tasks {

/// The best `top` scores, best first. By default those are all of a few classes, or the best five of many.
Scores shown_scores(const Scores& scores, std::optional<std::int64_t> top);

/// Any number of threads may use it.
class ImageClassifier {
 public:
  /// `classes` replaces the names in the model or its files.
  explicit ImageClassifier(const PhotoBundle& bundle, std::vector<std::string> classes = {});

  const Model& model() const { return model_.model(); }
  /// "LABEL_0" and so on, if nothing names them.
  const std::vector<std::string>& classes() const { return classes_; }
  bool classes_are_named() const { return classes_are_named_; }

  /// Probabilities, in the order of the classes. Classes of one name, as ImageNet's two cranes, share the higher score.
  Scores classify(const Photo& photo, const std::function<bool()>& cancelled = {}) const;

 private:
  PhotoModel model_;
  std::vector<std::string> classes_;
  bool classes_are_named_ = true;
  std::vector<std::size_t> slots_;  ///< For each class, the place of its name among the scores.
  std::string output_;
  bool is_multi_label_ = false;
};

}  // namespace milrun::tasks
