#include "cli/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cli/outputs/print.h"
#include "core/dtype.h"
#include "core/shape.h"

namespace milrun::cli {
namespace {

constexpr size_t kShownValues = 12;
constexpr size_t kShownClasses = 5;
constexpr size_t kShownBoxes = 20;

std::string text_of(double value, DType dtype) {
  return is_float(dtype) ? fmt::format("{:.6g}", value) : fmt::format("{:.0f}", value);
}

std::string describe_values(const Tensor& tensor) {
  const Tensor wide = tensor.to(DType::kFp64);
  const std::span values(static_cast<const double*>(wide.data()), wide.size());
  std::string text;
  if (values.size() <= kShownValues) {
    for (const double value : values) text += text_of(value, tensor.dtype()) + " ";
    return text;
  }
  size_t finite = 0;
  size_t largest = 0;
  double smallest = 0;
  double sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) continue;
    if (finite == 0 || values[i] > values[largest]) largest = i;
    if (finite == 0 || values[i] < smallest) smallest = values[i];
    sum += values[i];
    ++finite;
  }
  if (finite > 0) {
    text = fmt::format("min {}  mean {:.6g}  max {} at {}  ", text_of(smallest, tensor.dtype()),
                       sum / static_cast<double>(finite), text_of(values[largest], tensor.dtype()), largest);
  }
  return finite == values.size() ? text : text + fmt::format("{} inf or NaN", values.size() - finite);
}

/// The positions of the scores from the highest down, with NaN last.
std::vector<size_t> ranking(std::span<const float> scores) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(std::isnan(scores[i]) ? INFINITY : -scores[i], i); });
  return order;
}

std::vector<float> class_scores(const Classes& classes, const TensorMap& outputs) {
  std::vector<float> scores = outputs.at(classes.scores_output).to_floats();
  if (scores.size() != classes.labels.size()) {
    fail("the classifier has {} labels, and gave {} probabilities", classes.labels.size(), scores.size());
  }
  return scores;
}

void print_classes(const Classes& classes, const TensorMap& outputs) {
  const std::vector<float> scores = class_scores(classes, outputs);
  std::vector<std::vector<std::string>> rows;
  for (const size_t i : ranking(scores)) {
    if (rows.size() < kShownClasses) rows.push_back({fmt::format("{:.4f}", scores[i]), classes.labels[i]});
  }
  print_line(fmt::format("{}: {}", classes.label_output, best_label(classes, outputs)));
  print_table(rows, 2);
}

void print_detections(const Classes& classes, const TensorMap& outputs) {
  const Tensor& tensor = outputs.at(classes.scores_output);
  const std::vector<float> scores = tensor.to_floats();
  const size_t columns = tensor.shape().empty() ? 1 : tensor.shape().back();
  std::vector<std::vector<std::string>> rows;
  for (size_t box = 0; box < kShownBoxes && box * columns < scores.size(); ++box) {
    const std::span<const float> row = std::span(scores).subspan(box * columns, columns);
    const size_t best = ranking(row).front();
    if (row[best] == 0) break;  // The remaining rows hold no boxes.
    rows.push_back({fmt::format("box {}", box), fmt::format("{:.4f}", row[best]),
                    best < classes.labels.size() ? classes.labels[best] : fmt::format("class {}", best)});
  }
  print_line(rows.empty() ? "no detections" : "best detections:");
  print_table(rows, 2);
}

}  // namespace

const std::string& best_label(const Classes& classes, const TensorMap& outputs) {
  return classes.labels[ranking(class_scores(classes, outputs)).front()];
}

void print_summary(const FunctionInfo& function, const TensorMap& outputs) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, tensor] : outputs) {
    rows.push_back(
        {name, fmt::format("{} {}", to_string(tensor.dtype()), to_string(tensor.shape())), describe_values(tensor)});
  }
  print_table(rows);
  if (!function.classes) return;
  (function.classes->label_output.empty() ? print_detections : print_classes)(*function.classes, outputs);
}

}  // namespace milrun::cli
