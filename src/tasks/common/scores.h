// A classifier's scores, for texts and for photos.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/json.h"

namespace milrun::tasks {

/// In the order of the classes or labels.
using Scores = std::vector<std::pair<std::string, float>>;

/// Of equal scores, the earlier stays first.
Scores best_first(const Scores& scores);

void softmax(std::vector<float>& values);
inline float sigmoid(float value) { return 1 / (1 + std::exp(-value)); }

/// The names in an object such as transformers' id2label, from id 0 up to the first id that has none.
std::vector<std::string> labels_by_id(JsonView names);
/// "LABEL_0" and so on, as in transformers.
std::vector<std::string> numbered_labels(std::int64_t count);

}  // namespace milrun::tasks
