#pragma once

#include <optional>
#include <string>

#include "core/ascii.h"

namespace milrun::tasks {

/// What an output's name says about whether it has a score for each class. Its ops cannot tell a classifier's last
/// layer from the projection of an embedding.
inline std::optional<bool> is_named_as_scores(const std::string& output) {
  const std::string name = lower_case(output);
  for (const char* word :
       {"embed", "feature", "hidden", "pool", "latent", "box", "coord", "landmark", "point", "regress"}) {
    if (name.find(word) != std::string::npos) return false;
  }
  for (const char* word : {"logit", "prob"}) {
    if (name.find(word) != std::string::npos) return true;
  }
  return std::nullopt;
}

}  // namespace milrun::tasks
