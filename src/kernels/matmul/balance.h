#pragma once

#include <cstdint>
#include <vector>

#include "kernels/matmul.h"

namespace milrun::kernels {

/// Integer kernels round each block of a line to a step set by its largest values. A huge activation that meets tiny
/// weights would then drown the rest of its block while adding little to the result. So the weights at each depth are
/// divided by their typical size and the activations multiplied by it: what is large then also counts for much.
struct Balance {
  std::vector<float> for_activations;  ///< About the root mean square of the weights at each depth.
  std::vector<float> for_weights;      ///< Its reciprocal, or zero.
  bool is_finite = true;
  /// Of the lines that are not all zeros, the largest share of weights that are zero or nearly so.
  float most_unused = 0;
  /// The lines, but for zeros, that hold only whole numbers or quarters. They count or select, which fp16 does exactly.
  std::vector<int64_t> whole_lines;

  /// What the activations of earlier calls were like. It changes how long the check on noise takes, and never a result.
  enum class History : std::uint8_t { kNone, kAllEven, kSomeUneven };
  mutable History history = History::kNone;
};

/// Worked out on first use.
const Balance& balance_of(const Context& context, const Matrix& weights, int64_t lines, int64_t depth);

}  // namespace milrun::kernels
