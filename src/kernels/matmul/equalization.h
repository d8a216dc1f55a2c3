// Equalizes the two operands of a quantized matmul, as SmoothQuant does.
//
// The scale of a block follows its largest values. A huge activation that meets tiny weights would then take all the
// precision of its block, while adding little to the result. So each column of the weights is divided by its root mean
// square, and the same column of the activations is multiplied by it. The result is the same, and an activation is now
// large only if it counts for much. This needs only the weights, so no call has to search for outliers.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/matmul.h"

namespace milrun::kernels {

/// The factors, and what else the same pass over the weights finds. A channel is a row of the weights.
struct Equalization {
  std::vector<float> for_activations;  ///< About the root mean square of each column of the weights.
  std::vector<float> for_weights;      ///< Its reciprocal, or zero.
  bool is_finite = true;
  /// The largest share of a channel's weights that are zero or nearly so. Channels of only zeros do not count.
  float most_unused = 0;
  /// The channels, other than those of only zeros, whose weights are all integers or quarters. Such a channel counts or
  /// selects, which fp16 does exactly, so it is computed in fp32.
  std::vector<int64_t> integer_channels;

  /// Whether the noise guard found outliers in the activations of earlier calls. That changes how long it takes, and
  /// never a result.
  enum class History : std::uint8_t { kNone, kNoOutliers, kSomeOutliers, kRepairs };
  mutable History history = History::kNone;
};

/// Reads all the weights on first use, and is cached with them.
const Equalization& equalization_of(const Context& context, const Matrix& weights, int64_t channels, int64_t k_size);

}  // namespace milrun::kernels
