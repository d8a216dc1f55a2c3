#include "tasks/text/pooling.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace milrun::tasks {

std::optional<Pooling> find_pooling(std::string_view name) {
  static const std::map<std::string_view, Pooling> kNames = {{"cls", Pooling::kCls},
                                                             {"max", Pooling::kMax},
                                                             {"mean", Pooling::kMean},
                                                             {"mean_sqrt_len_tokens", Pooling::kSumOverRoot},
                                                             {"weightedmean", Pooling::kWeightedMean},
                                                             {"lasttoken", Pooling::kLast}};
  const auto found = kNames.find(name);
  return found == kNames.end() ? std::nullopt : std::optional(found->second);
}

void pool(Pooling pooling, std::span<const float> rows, size_t width, std::int64_t first_token,
          std::vector<float>& result) {
  if (pooling == Pooling::kCls) rows = rows.first(width);
  if (pooling == Pooling::kLast) rows = rows.last(width);
  const bool takes_largest = pooling == Pooling::kMax;
  std::vector<double> pooled(width, takes_largest ? -HUGE_VAL : 0);
  double total_weight = 0;
  for (std::int64_t token = first_token; !rows.empty(); ++token, rows = rows.subspan(width)) {
    const double weight = pooling == Pooling::kWeightedMean ? token + 1 : 1;
    total_weight += weight;
    for (size_t i = 0; i < width; ++i) {
      pooled[i] = takes_largest ? std::max<double>(pooled[i], rows[i]) : pooled[i] + weight * rows[i];
    }
  }
  const double divisor = takes_largest ? 1 : pooling == Pooling::kSumOverRoot ? std::sqrt(total_weight) : total_weight;
  for (const double value : pooled) result.push_back(static_cast<float>(value / divisor));
}

void scale_to_unit_length(std::vector<float>& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  if (squares == 0) return;
  for (float& value : values) value /= std::sqrt(squares);
}

}  // namespace milrun::tasks
