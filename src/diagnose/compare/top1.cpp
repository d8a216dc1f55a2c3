#include "diagnose/compare/top1.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "diagnose/side_by_side.h"

namespace milrun::diagnose {
namespace {

using ScoreKind = passes::ClassScores::Kind;

constexpr int64_t kBoxNumbers = 4;

/// For an output that is known to hold scores, where its ops do not show their axis.
passes::ClassScores scores_by_shape(const std::vector<int64_t>& shape) {
  const bool is_map = shape.size() == 4;
  const int64_t classes = is_map ? shape[1] : shape.empty() ? 0 : shape.back();
  return classes < 2 ? passes::ClassScores() : passes::ClassScores{ScoreKind::kScores, classes, is_map};
}

passes::ClassScores find_scores(const ComparedModel& model, const Feature& output, const CompareOptions& options) {
  const std::optional<bool> is_said = options.holds_scores ? options.holds_scores(output.name) : std::nullopt;
  if (output.color != ColorLayout::kNone || model.stepped() == nullptr) return {};
  const Dataflow& flow = model.stepped()->flow;
  passes::ClassScores found =
      passes::find_class_scores(flow, value_named(flow.function(), flow.function().body.results, output.name));
  if (is_said == false && found.kind == ScoreKind::kScores) return {};
  const bool is_labelled = !options.labels.values.empty() && !options.labels.are_folders;
  if (is_said == true || is_labelled || std::ssize(options.class_names) == found.classes) found.is_guess = false;
  if (found.kind != ScoreKind::kNone || !is_float(output.dtype)) return found;
  const bool is_only_one = model.model().function().outputs.size() == 1;
  return is_said.value_or(is_only_one && is_labelled) ? scores_by_shape(output.shape) : found;
}

std::vector<std::string> texts_in(const Tensor& labels) {
  if (labels.dtype() == DType::kString) return {labels.strings().begin(), labels.strings().end()};
  std::vector<std::string> texts;
  for (const int64_t label : labels.to_int64s()) texts.push_back(std::to_string(label));
  return texts;
}

/// A classifier gives a label, and perhaps a dictionary of probabilities by label.
std::optional<Classes> classes_of_stages(const FunctionInfo& function, const TensorMap& outputs) {
  Classes classes;
  for (const Feature& output : function.outputs) {
    if (output.kind == FeatureKind::kScalar && !is_float(output.dtype)) classes.label_output = output.name;
    if (const Tensor* keys = outputs.at(output.name).keys()) classes.labels = texts_in(*keys);
  }
  return classes.label_output.empty() ? std::nullopt : std::optional(classes);
}

std::vector<int64_t> indices_of_labels(const std::vector<std::string>& labels, const Tensor& output) {
  const std::vector<std::string> texts = texts_in(output);
  std::vector<int64_t> indices(texts.size());
  std::ranges::transform(texts, indices.begin(), [&](const std::string& text) {
    // Without a list of the labels, two answers can still be told apart.
    if (labels.empty()) return static_cast<int64_t>(std::hash<std::string>()(text) / 2);
    const auto found = std::ranges::find(labels, text);
    return found == labels.end() ? kNoAnswer : found - labels.begin();
  });
  return indices;
}

struct FoundBox {
  int64_t row = 0;
  int64_t label = 0;
  float center[2] = {};
  float size[2] = {};
};

/// Without the rows of zeros that fill an output of a fixed size.
std::vector<FoundBox> boxes_in(const Tensor& confidence, const Tensor& coordinates) {
  const std::vector<float> scores = confidence.to_floats();
  const std::vector<float> numbers = coordinates.to_floats();
  const int64_t rows = coordinates.size() / kBoxNumbers;
  std::vector<FoundBox> boxes;
  for (int64_t row = 0; row < rows && confidence.size() >= rows; ++row) {
    const auto own = std::span(scores).subspan(row * (confidence.size() / rows), confidence.size() / rows);
    const auto best = std::ranges::max_element(own);
    const float* box = &numbers[row * kBoxNumbers];
    if (*best != 0) boxes.push_back({row, best - own.begin(), {box[0], box[1]}, {box[2], box[3]}});
  }
  return boxes;
}

float intersection_over_union(const FoundBox& a, const FoundBox& b) {
  float shared = 1;
  for (const int axis : {0, 1}) {
    const float overlap = (a.size[axis] + b.size[axis]) / 2 - std::abs(a.center[axis] - b.center[axis]);
    shared *= std::max(0.0F, std::min({overlap, a.size[axis], b.size[axis]}));
  }
  const float covered = a.size[0] * a.size[1] + b.size[0] * b.size[1] - shared;
  return covered == 0 ? 1 : shared / covered;
}

/// `take` is given each of `wanted` that has a partner among `unused`, and that partner.
Share pair_boxes(const std::vector<FoundBox>& wanted, std::vector<FoundBox> unused,
                 FunctionRef<void(const FoundBox&, const FoundBox&)> take) {
  constexpr float kLeastOverlap = 0.5;
  Share share{.total = std::ssize(wanted) + std::ssize(unused)};
  for (const FoundBox& box : wanted) {
    const auto overlap = [&](const FoundBox& other) {
      return other.label == box.label ? intersection_over_union(box, other) : 0;
    };
    const auto best = std::ranges::max_element(unused, {}, overlap);
    if (best == unused.end() || !(overlap(*best) >= kLeastOverlap)) continue;
    share.hits += 2;
    take(box, *best);
    unused.erase(best);
  }
  return share;
}

/// None if the outputs are too broken to be read.
std::vector<FoundBox> boxes_read_from(const AnswerRules& rules, const TensorMap& outputs) {
  const bool is_single = outputs.size() == 1 && rules.output_names.size() == 1;
  TensorMap named;
  for (const std::string& name : rules.output_names) {
    const Tensor* tensor = is_single ? &outputs.begin()->second : find_counterpart(outputs, name);
    if (tensor != nullptr) named.set(name, *tensor);
  }
  std::vector<float> rows;
  try {
    rows = rules.read_boxes(named).to_floats();
  } catch (const Error&) {
    return {};
  }
  std::vector<FoundBox> boxes;
  for (size_t i = 0; i < rows.size(); i += kBoxNumbers + 1) {
    const float* row = &rows[i];
    boxes.push_back({.label = std::llround(row[kBoxNumbers]), .center = {row[0], row[1]}, .size = {row[2], row[3]}});
  }
  return boxes;
}

Tensor with_rows_from(const Tensor& tensor, const std::vector<int64_t>& rows) {
  const std::vector<float> before = tensor.to_floats();
  std::vector<float> after(before.size());
  const size_t width = before.size() / rows.size();
  for (size_t row = 0; row < rows.size(); ++row) std::copy_n(&before[rows[row] * width], width, &after[row * width]);
  return {tensor.shape(), after};
}

}  // namespace

AnswerRules find_answer_rules(const ComparedModel& model, const CompareOptions& options,
                              FunctionRef<TensorMap()> probe) {
  const FunctionInfo& function = model.model().function();
  const std::optional<Classes> classes =
      model.stepped() != nullptr ? function.classes : classes_of_stages(function, probe());
  AnswerRules rules{.class_names = options.class_names};
  for (const Feature& output : function.outputs) rules.output_names.push_back(output.name);
  // The best class at each position would mostly count the background.
  if (options.read_boxes && !classes) {
    rules.read_boxes = options.read_boxes;
    return rules;
  }
  if (classes && rules.class_names.empty()) rules.class_names = classes->labels;
  for (const Feature& output : function.outputs) {
    if (!classes) {
      const AnswerRule rule{find_scores(model, output, options), output.name};
      if (rule.kind != ScoreKind::kNone) rules.outputs.push_back(rule);
    } else if (output.name == classes->label_output) {
      rules.outputs.insert(rules.outputs.begin(), {{ScoreKind::kChoices}, output.name, classes->labels});
    } else if (classes->label_output.empty()) {
      if (output.name != classes->scores_output && output.shape.size() == 2 && output.shape[1] == kBoxNumbers)
        rules.boxes = {classes->scores_output, output.name};
    } else if (output.name == classes->scores_output) {
      rules.outputs.push_back({{ScoreKind::kScores, std::ssize(classes->labels)}, output.name});
    }
  }
  return rules;
}

std::vector<int64_t> answers_of(const AnswerRule& rule, const Tensor& output) {
  if (!rule.labels.empty() || output.dtype() == DType::kString) return indices_of_labels(rule.labels, output);
  const std::vector<float> values = output.to_floats();
  std::vector<int64_t> answers;
  if (rule.kind == ScoreKind::kChoices) {
    for (const float value : values) answers.push_back(std::isfinite(value) ? std::llround(value) : kNoAnswer);
    return answers;
  }
  const Shape shape = Shape::of(output.shape());
  int axis = -1;
  for (int i = 0; i < shape.rank(); ++i) {
    // The first axis is most likely a batch.
    if (shape[i] == rule.classes && (axis < 1 || !rule.are_channels)) axis = i;
  }
  if (axis < 0) return answers;
  const int64_t stride = shape.count(axis + 1, shape.rank());
  answers.resize(output.size() / rule.classes);
  for (int64_t position = 0; position < std::ssize(answers); ++position) {
    const float* scores = &values[position / stride * stride * rule.classes + position % stride];
    int64_t& best = answers[position];
    for (int64_t i = 0; i < rule.classes && best != kNoAnswer; ++i) {
      if (scores[i * stride] > scores[best * stride]) best = i;
      if (std::isnan(scores[i * stride])) best = kNoAnswer;
    }
  }
  return answers;
}

Share agreement_of(const std::vector<int64_t>& expected, const std::vector<int64_t>& got) {
  Share share{.total = std::max(std::ssize(expected), std::ssize(got))};
  for (size_t i = 0; i < got.size() && expected.size() == got.size(); ++i)
    share.hits += got[i] == expected[i] && got[i] != kNoAnswer;
  return share;
}

Share match_boxes(const BoxOutputs& names, const TensorMap& expected, TensorMap& got) {
  for (const std::string& name : {names.confidence, names.coordinates}) {
    if (expected.find(name) == nullptr || got.find(name) == nullptr) return {};
  }
  const std::vector<FoundBox> wanted = boxes_in(expected.at(names.confidence), expected.at(names.coordinates));
  const std::vector<FoundBox> found = boxes_in(got.at(names.confidence), got.at(names.coordinates));
  const int64_t rows = got.at(names.coordinates).size() / kBoxNumbers;
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  const Share share = pair_boxes(wanted, found, [&](const FoundBox& box, const FoundBox& partner) {
    if (box.row < rows) order[box.row] = partner.row;
  });
  if (share.total > 0 && share.hits == share.total) {
    for (const std::string& name : {names.confidence, names.coordinates})
      got.set(name, with_rows_from(got.at(name), order));
  }
  return share;
}

Share match_read_boxes(const AnswerRules& rules, const TensorMap& expected, const TensorMap& got) {
  return pair_boxes(boxes_read_from(rules, expected), boxes_read_from(rules, got),
                    [](const FoundBox& /*box*/, const FoundBox& /*partner*/) {});
}

bool could_be_logits(const Difference& values) {
  constexpr double kLargestLogit = 100;
  return values.low < 0 && values.high < kLargestLogit;
}

}  // namespace milrun::diagnose
