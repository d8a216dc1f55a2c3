#include "tasks/common/scores.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

namespace milrun::tasks {

Scores best_first(const Scores& scores) {
  std::multimap<float, std::string, std::greater<>> ranking;
  for (const auto& [name, score] : scores) ranking.emplace(score, name);
  Scores ranked;
  for (const auto& [score, name] : ranking) ranked.emplace_back(name, score);
  return ranked;
}

void softmax(std::vector<float>& values) {
  const float largest = std::ranges::max(values);
  for (float& value : values) value = std::exp(value - largest);
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  for (float& value : values) value /= sum;
}

std::vector<std::string> labels_by_id(JsonView names) {
  std::map<std::string, std::string_view> by_id;
  for (const JsonView& name : names.members()) {
    if (name.is_string() && !name.text().empty()) by_id.emplace(name.key(), name.text());
  }
  std::vector<std::string> labels;
  while (by_id.contains(std::to_string(labels.size()))) labels.emplace_back(by_id[std::to_string(labels.size())]);
  return labels;
}

std::vector<std::string> numbered_labels(std::int64_t count) {
  std::vector<std::string> labels(count);
  for (std::int64_t id = 0; id < count; ++id) labels[id] = fmt::format("LABEL_{}", id);
  return labels;
}

}  // namespace milrun::tasks
