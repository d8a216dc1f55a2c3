// A vector for a photo.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tasks/vision/photo_model.h"

namespace milrun::tasks {

struct ImageEmbedderOptions {
  std::string pooling;  ///< "cls", "mean" or "max", for a model that gives a row for each patch.
  bool normalize = true;
};

/// Any number of threads may use it.
class ImageEmbedder {
 public:
  ImageEmbedder(const PhotoBundle& bundle, ImageEmbedderOptions options);

  const Model& model() const { return model_.model(); }

  std::vector<float> embed(const Photo& photo, const std::function<bool()>& cancelled = {}) const;

 private:
  std::vector<float> pooled(const Tensor& output) const;

  PhotoModel model_;
  ImageEmbedderOptions options_;
  std::string output_;
};

}  // namespace milrun::tasks
