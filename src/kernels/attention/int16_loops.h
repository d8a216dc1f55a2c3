// The vector loops of flash attention in int16. A panel has a row for each position and a lane for each query.
#pragma once

#include <cstdint>

#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {

/// The most positions in a block of the weights. Rounding that many to int16 adds about as much noise as fp16 would.
inline constexpr int64_t kWeightBlock = 128;

/// For each query, its largest score so far and where that is.
struct TopScores {
  float scores[kMaxPanelWidth];
  std::int32_t positions[kMaxPanelWidth];
};

/// Turns one block of a panel of scores into weights, exp(score - top) * norm, and quantizes those.
struct Weighing {
  float* scores = nullptr;  ///< The weights replace them.
  int64_t count = 0;        ///< A multiple of 4.
  int64_t lanes = 0;
  const float* tops = nullptr;
  const float* norms = nullptr;  ///< For each position.
  float largest = 0;             ///< Of the integers.
  float* sums = nullptr;         ///< Each query's exp(score - top) are added to these.
  float* squares = nullptr;      ///< Gets the sum of each query's squared weights.
  QuantizedBlock panel;
};

/// A query and a key, before they are equalized, and the scales of their integers.
struct QuantizedPair {
  const float* query = nullptr;
  const float* key = nullptr;
  const float* query_factors = nullptr;
  const float* key_factors = nullptr;
  float query_scale = 0;
  float key_scale = 0;
  int64_t count = 0;
};

/// The scales and the sums of squares of one block of the second matmul's operands.
struct BlockSizes {
  int64_t lanes = 0;
  const float* inverse_sums = nullptr;  ///< What each query's results are multiplied by; 0 in a spare lane.
  const float* weight_scales = nullptr;
  const float* weight_squares = nullptr;
  int64_t features = 0;
  const float* value_scales = nullptr;
  const float* value_squares = nullptr;
};

struct Int16Loops {
  /// The panel's rows are the positions from `first` on.
  void (*raise_tops)(const float* scores, int64_t first, int64_t count, int64_t lanes, TopScores& tops);
  void (*weigh)(const Weighing&);
  /// `block` has a row of kWeightBlock for each feature. Divides `count` of its columns each by a norm in which the
  /// features' squares have the given shares. Writes those norms, and then the sum of the squares in each row.
  void (*normalize_columns)(float* block, int64_t features, int64_t count, const float* shares, float* norms,
                            float* squares);
  /// The variance that quantizing adds to the dot product, less `allowance` times the sum of its squared terms.
  float (*excess_noise)(const QuantizedPair&, float allowance);
  /// Adds the variance that quantizing has added to each feature of the results, summed over the queries.
  void (*add_noise)(const BlockSizes&, float* noise);
  /// row = (row + addend) * factor, and then squares += row^2. `squares` has room for whole vectors.
  void (*finish_row)(float* row, const float* addend, float factor, int64_t count, float* squares);
};

Int16Loops int16_loops();

}  // namespace milrun::kernels
