// Scores for a text or a pair of texts: for the model's own classes, or for any labels by way of entailment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/common/scores.h"
#include "tasks/text/text_model.h"

namespace milrun::tasks {

struct ZeroShot {
  std::vector<std::string> labels;
  std::string hypothesis = "This example is {}.";
  bool multi_label = false;  ///< Each label is judged alone, so the scores need not add up to 1.
};

/// Any number of threads may use it.
class TextClassifier {
 public:
  /// Whether the folder's one model has a tokenizer, and may give scores for a whole text. This fetches no weights.
  static bool fits(const ModelFolder& folder);

  /// `classes` replaces the names in the model or its config.json.
  explicit TextClassifier(const TextBundle& bundle, std::vector<std::string> classes = {});

  /// "LABEL_0" and so on, if nothing names them.
  const std::vector<std::string>& classes() const { return classes_; }
  bool classes_are_named() const { return classes_are_named_; }

  Scores classify(std::string_view text, std::optional<std::string_view> pair = {},
                  const Cancelled& cancelled = {}) const;

  /// Throws what `zero_shot` would throw for every text.
  void check(const ZeroShot& task) const;
  Scores zero_shot(std::string_view text, const ZeroShot& task, const Cancelled& cancelled = {}) const;

 private:
  enum class Scale : std::uint8_t { kSoftmax, kSigmoid, kNone };

  void name_classes(JsonView config, std::int64_t count);
  std::optional<size_t> class_starting(std::string_view start) const;
  /// Logits, or what the model gives in their place.
  std::vector<float> run(const Encoding& tokens, const Cancelled& cancelled) const;
  bool are_probabilities(const std::vector<float>& values) const;

  TextModel model_;
  std::vector<std::string> classes_;
  bool classes_are_named_ = true;
  std::string output_;
  Scale scale_ = Scale::kSoftmax;
};

}  // namespace milrun::tasks
