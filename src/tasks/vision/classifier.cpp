#include "tasks/vision/classifier.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/dtype.h"
#include "core/error.h"
#include "core/place.h"
#include "core/shape.h"
#include "tasks/common/features.h"
#include "tasks/common/model_io.h"
#include "tasks/text/text_model.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

constexpr std::string_view kNoScores =
    "none of its outputs is a score for each class; try 'milrun detect' or 'milrun run'";

bool is_vector_output(const Feature& output) {
  return is_float(output.dtype) && output.color == ColorLayout::kNone && long_axes(output.shape).size() <= 1;
}

bool is_named_scores(const Feature& output) {
  return is_vector_output(output) && mentions(output.name, {"logit", "prob", "score"});
}

const Feature& class_scores_output(const FunctionInfo& function) {
  const std::vector<Feature>& outputs = function.outputs;
  if (function.classes ? function.classes->label_output.empty() : std::ranges::any_of(outputs, holds_boxes))
    fail_input("it is a detector; try 'milrun detect'");
  auto found = function.classes ? std::ranges::find(outputs, function.classes->scores_output, &Feature::name)
                                : std::ranges::find_if(outputs, is_named_scores);
  if (found != outputs.end()) return *found;
  found = std::ranges::find_if(
      outputs, [](const Feature& each) { return mentions(each.name, {"embed", "hidden", "pool", "feature"}); });
  if (found != outputs.end()) fail_input("its output is '{}', not scores; try 'milrun embed' for photos", found->name);
  found = std::ranges::find_if(outputs, is_vector_output);
  if (found == outputs.end()) fail_input("{}", kNoScores);
  if (std::ranges::count_if(outputs, is_vector_output) > 1)
    fail_input("none of its outputs is named logits, probabilities or scores");
  return *found;
}

/// A Core ML classifier calls its scores probabilities even if they are logits, so names are no guide.
bool are_probabilities(const std::vector<float>& values, std::string_view last_op) {
  if (last_op == "softmax" || last_op == "sigmoid") return true;
  if (last_op == "linear" || last_op == "conv" || last_op == "matmul") return false;
  // Such as the mean of several softmaxes.
  constexpr double kFp16Slack = 0.01;
  return std::ranges::min(values) >= 0 && values.size() > 1 &&
         std::abs(std::accumulate(values.begin(), values.end(), -1.0)) < kFp16Slack;
}

}  // namespace

Scores shown_scores(const Scores& scores, std::optional<int64_t> top) {
  constexpr int64_t kFewClasses = 20;
  constexpr int64_t kShownOfMany = 5;
  Scores ranked = best_first(scores);
  ranked.resize(
      std::min(std::ssize(ranked), top.value_or(std::ssize(ranked) <= kFewClasses ? kFewClasses : kShownOfMany)));
  return ranked;
}

ImageClassifier::ImageClassifier(const PhotoBundle& bundle, std::vector<std::string> classes)
    : model_(bundle, Scaling::kCrop),
      classes_(std::move(classes)),
      is_multi_label_(model_.config()["problem_type"].text_or("") == "multi_label_classification") {
  at_place(model_.name(), [&] {
    const Feature& output = class_scores_output(model().function());
    model_.require_only_photo();
    output_ = output.name;
    // A flexible model may leave the size open until it is called.
    const std::vector<int64_t> axes = long_axes(output.shape.empty() || element_count(output) < 0
                                                    ? model_.run(Photo(Image(1, 1))).outputs.at(output_).shape()
                                                    : output.shape);
    if (axes.size() > 1) fail_input("{}", kNoScores);
    const int64_t count = axes.empty() ? 1 : axes[0];
    constexpr int64_t kMostClasses = 1 << 20;
    if (count < 1 || count > kMostClasses) fail("it has {} classes", count);
    const bool are_given = !classes_.empty();
    if (!are_given) classes_ = model_.class_names();
    classes_are_named_ = !classes_.empty();
    if (!classes_are_named_) classes_ = numbered_labels(count);
    if (std::ssize(classes_) != count) {
      fail_input("it has {} classes, but {} are named{}", count, classes_.size(),
                 are_given ? "" : " in its metadata or its config.json; name them with --classes");
    }
    std::map<std::string_view, size_t> slot_of;
    for (const std::string& name : classes_) {
      require_utf8(name);
      slots_.push_back(slot_of.try_emplace(name, slot_of.size()).first->second);
    }
  });
}

Scores ImageClassifier::classify(const Photo& photo, const std::function<bool()>& cancelled) const {
  const Tensor output = model_.run(photo, {}, cancelled).outputs.at(output_);
  if (output.size() != std::ssize(classes_))
    fail("'{}' has {} scores for {} classes", output_, output.size(), classes_.size());
  std::vector<float> values = finite_values(output, output_, 0, output.size());
  if (!are_probabilities(values, last_op_of(model().function(), output_))) {
    if (values.size() == 1 || is_multi_label_) {
      std::ranges::transform(values, values.begin(), sigmoid);
    } else {
      softmax(values);
    }
  }
  Scores scores;
  for (size_t i = 0; i < values.size(); ++i) {
    if (slots_[i] == scores.size()) scores.emplace_back(classes_[i], values[i]);
    scores[slots_[i]].second = std::max(scores[slots_[i]].second, values[i]);
  }
  return scores;
}

}  // namespace milrun::tasks
