// Tells from the ops that make an output whether it ranks classes, so that its best class means something.
#pragma once

#include <cstdint>

#include "passes/dataflow.h"

namespace milrun::passes {

struct ClassScores {
  enum class Kind : std::uint8_t {
    kNone,     ///< Such as an embedding, hidden states or an image.
    kScores,   ///< Logits or probabilities.
    kChoices,  ///< The indices that an argmax has chosen.
  };

  Kind kind = Kind::kNone;
  std::int64_t classes = 0;   ///< The size of the scores' axis.
  bool are_channels = false;  ///< That axis is the first of its size, and not the last.
  bool is_guess = false;      ///< No softmax confirms them, and a regression ends in the same ops.
};

/// Scores come from a softmax, a linear layer or a convolution, and are at most scaled, moved or resized after that.
ClassScores find_class_scores(const Dataflow& flow, ir::ValueId output);

}  // namespace milrun::passes
