// Prepares each photo of a data set for all the models that are compared on it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tasks/vision/photo_input.h"

namespace milrun::tasks {

struct FeedOptions {
  std::string function;
  std::string input;  ///< Empty for the model's image.
  PhotoOptions photo;
  /// By input, in place of the default shape.
  std::map<std::string, std::vector<std::int64_t>> shapes;
};

class PhotoFeed {
 public:
  /// `models` are paths. One that does not say how its photos are prepared follows the first that does, since a
  /// compressed copy is seldom saved beside its source's settings.
  PhotoFeed(const std::vector<std::string>& models, const FeedOptions& options);

  /// That of the first model.
  const Feature& feature() const { return inputs_.front().feature(); }
  /// The input of each model. Those that take a photo alike share one tensor.
  std::vector<Tensor> prepare(const Photo& photo) const;

 private:
  std::vector<PhotoInput> inputs_;
  std::vector<size_t> input_of_model_;
};

}  // namespace milrun::tasks
