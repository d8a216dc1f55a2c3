// From a text to one vector.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/text_model.h"

namespace milrun::tasks {

struct TextEmbedderOptions {
  /// "mean", "cls", "max" or "last". Empty takes the model's own vector, else the configuration's pooling, else the
  /// mean.
  std::string pooling;
  bool normalize = true;
};

struct TextEmbedding {
  std::vector<float> values;
  std::int64_t tokens = 0;  ///< That the model read, with its special ones.
};

/// Any number of threads may use it.
class TextEmbedder {
 public:
  explicit TextEmbedder(const TextBundle& bundle, TextEmbedderOptions options = {});

  /// Whether a model takes token ids.
  static bool reads_text(const FunctionInfo& function);
  /// Whether it is one such model that gives vectors, with a tokenizer beside it. This fetches no weights.
  static bool fits(const ModelFolder& bundle);

  TextEmbedding embed(std::string_view text, const Cancelled& cancelled = {}) const;

  const Model& model() const { return model_.model(); }

 private:
  std::string configured_pooling() const;

  TextModel model_;
  TextEmbedderOptions options_;  ///< Its pooling stays empty if the model does that itself.
  std::string output_;
};

}  // namespace milrun::tasks
