#include "tasks/text/classifier.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/place.h"
#include "tasks/hub/sidecars.h"
#include "tasks/text/embedder.h"
#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

const Feature& scores_output(const FunctionInfo& function) {
  const Feature* found = function.outputs.size() == 1 ? function.outputs.data() : nullptr;
  for (const Feature& output : function.outputs) {
    if (function.classes ? output.name == function.classes->scores_output : mentions(output.name, {"logit"}))
      return output;
    if (mentions(output.name, {"prob", "score"})) found = &output;
  }
  if (found == nullptr) fail("none of its outputs is named logits, probabilities or scores");
  if (mentions(found->name, {"embed", "hidden"}))
    fail("its output is '{}', not scores; try 'milrun embed'", found->name);
  return *found;
}

bool scores_each_token(const Feature& output) { return output.shape.size() > 2 && output.shape[1] != 1; }

void require_distinct(const std::vector<std::string>& names, std::string_view what) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    require_utf8(name);
    if (name.empty()) fail_input("a {} is empty", what);
    if (!seen.insert(name).second) fail_input("the {} '{}' is listed twice", what, name);
  }
}

void require_words(std::string_view text, std::string_view what = "text") {
  if (skip_spaces(text, 0) == text.size()) fail_input("the {} is empty", what);
}

Scores named(const std::vector<std::string>& names, const std::vector<float>& values) {
  Scores scores;
  for (size_t i = 0; i < names.size(); ++i) scores.emplace_back(names[i], values[i]);
  return scores;
}

}  // namespace

bool TextClassifier::fits(const ModelFolder& folder) {
  const std::optional<FunctionInfo> function = TextEmbedder::text_function(folder);
  try {
    return function && !scores_each_token(scores_output(*function));
  } catch (const Error&) {
    return false;
  }
}

TextClassifier::TextClassifier(const TextBundle& bundle, std::vector<std::string> classes)
    : model_(bundle), classes_(std::move(classes)) {
  const JsonDocument config = read_sidecar(model_.folders(), "config.json");
  at_place(model_.name(), [&] {
    const Feature& output = scores_output(model_.model().function());
    if (scores_each_token(output)) {
      fail("its output '{}' has scores for each token, not for the whole text", output.name);
    }
    output_ = output.name;
    // A flexible model may leave the size open until it is called.
    std::int64_t count = output.shape.size() < 2 ? -1 : output.shape.back();
    if (count < 0) count = std::ssize(model_.run(model_.encode("a"), output_, {}));
    name_classes(config.root(), count);
    const std::string_view problem = config["problem_type"].text_or("");
    if (count == 1 || problem == "multi_label_classification") scale_ = Scale::kSigmoid;
    if (problem == "regression") scale_ = Scale::kNone;
  });
}

void TextClassifier::name_classes(JsonView config, std::int64_t count) {
  constexpr std::int64_t kMostClasses = 1 << 20;
  if (count < 1 || count > kMostClasses) fail("it has {} classes", count);
  const std::optional<Classes>& own = model_.model().function().classes;
  if (classes_.empty() && own) classes_ = own->labels;
  if (classes_.empty() && !config["id2label"].members().empty()) {
    classes_ = labels_by_id(config["id2label"]);
    if (std::ssize(classes_) != count) {
      fail("it has {} classes, but id2label in config.json names {}; name them with --classes", count, classes_.size());
    }
  }
  if (classes_.empty()) {
    classes_are_named_ = false;
    classes_ = numbered_labels(count);
  }
  if (std::ssize(classes_) != count) fail_input("it has {} classes, but {} are named", count, classes_.size());
  require_distinct(classes_, "class");
}

std::optional<size_t> TextClassifier::class_starting(std::string_view start) const {
  for (size_t i = 0; i < classes_.size(); ++i) {
    if (mentions(classes_[i].substr(0, start.size()), {start})) return i;
  }
  return std::nullopt;
}

std::vector<float> TextClassifier::run(const Encoding& tokens, const Cancelled& cancelled) const {
  std::vector<float> values = model_.run(tokens, output_, cancelled);
  if (values.size() != classes_.size())
    fail("'{}' has {} scores for {} classes", output_, values.size(), classes_.size());
  return values;
}

bool TextClassifier::are_probabilities(const std::vector<float>& values) const {
  if (mentions(output_, {"logit"}) || std::ranges::min(values) < 0 || std::ranges::max(values) > 1) return false;
  const bool add_up = values.size() > 1 && std::abs(std::accumulate(values.begin(), values.end(), -1.0)) < 0.002;
  return add_up || mentions(output_, {"prob"});
}

Scores TextClassifier::classify(std::string_view text, std::optional<std::string_view> pair,
                                const Cancelled& cancelled) const {
  require_words(text);
  if (pair) require_words(*pair, "second text");
  std::vector<float> values = run(model_.encode(text, pair), cancelled);
  if (!are_probabilities(values)) {
    if (scale_ == Scale::kSoftmax) softmax(values);
    if (scale_ == Scale::kSigmoid) std::ranges::transform(values, values.begin(), sigmoid);
  }
  return named(classes_, values);
}

void TextClassifier::check(const ZeroShot& task) const {
  if (task.labels.empty()) fail_input("there are no labels to choose from");
  require_distinct(task.labels, "label");
  if (task.hypothesis.find("{}") == std::string::npos) {
    fail_input("the hypothesis '{}' has no {{}} for the label", task.hypothesis);
  }
  if (!class_starting("entail") || classes_.size() < 2) {
    fail_input(
        "{}: zero-shot labels need a class named 'entailment', but it has {}; if it is an inference model, name "
        "its classes in order with --classes",
        model_.name(), quoted_list(std::span(classes_).first(std::min<size_t>(classes_.size(), 10))));
  }
}

Scores TextClassifier::zero_shot(std::string_view text, const ZeroShot& task, const Cancelled& cancelled) const {
  check(task);
  require_words(text);
  const size_t entailment = *class_starting("entail");
  const size_t opposite = class_starting("contradict").value_or(entailment == 0 ? classes_.size() - 1 : 0);
  const bool each_alone = task.multi_label || task.labels.size() == 1;
  std::vector<float> scores;
  for (const std::string& label : task.labels) {
    const std::string hypothesis = replace_all(task.hypothesis, literal_pattern("{}"), label);
    std::vector<float> logits = run(model_.encode(text, hypothesis, true), cancelled);
    if (are_probabilities(logits)) {
      for (float& value : logits) value = std::log(std::max(value, 1e-30F));
    }
    scores.push_back(each_alone ? sigmoid(logits[entailment] - logits[opposite]) : logits[entailment]);
  }
  if (!each_alone) softmax(scores);
  return named(task.labels, scores);
}

}  // namespace milrun::tasks
