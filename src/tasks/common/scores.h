// A classifier's scores, for texts and for photos.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace milrun::tasks {

/// In the order of the classes or labels.
using Scores = std::vector<std::pair<std::string, float>>;

/// Of equal scores, the earlier stays first.
Scores best_first(const Scores& scores);

}  // namespace milrun::tasks
