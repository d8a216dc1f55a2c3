// Some rows of one head, over some of its positions.
#pragma once

#include <utility>

#include "kernels/matmul.h"

namespace milrun::kernels {

/// The bias or the mask, from the tile's first row and the head's first position on.
struct Addend {
  const float* data = nullptr;  ///< Null if there is none.
  int64_t row_stride = 0;
  int64_t position_stride = 0;  ///< 1 or 0.
};

struct AttentionTile {
  int64_t rows = 0;
  int64_t features = 0;
  int64_t value_features = 0;
  Range live;
  Matrix query;
  /// Their lines are all the head's positions.
  Matrix keys;
  Matrix values;
  /// Tiles with the same number have the same keys and values, and mostly stay within `likely`.
  std::uint64_t memory_id = 0;
  Range likely;
  float scale = 1;
  Addend bias;
  Addend mask;
  float highest_fill = 0;  ///< Mask values up to this replace their scores. None do if it is NaN.
  float* out = nullptr;
  int64_t out_stride = 0;
};

inline Matrix transposed(Matrix matrix) {
  std::swap(matrix.row_stride, matrix.k_stride);
  return matrix;
}

// Each returns the least of the rows' largest scores.

/// With a row of scores for each query, which suits a few of them.
float attend_by_rows(const AttentionTile& tile);

/// For at most a panel of rows. Each query has a lane, so the keys and values need no packing, the scores come out as
/// the panel of the second product, and no sum crosses lanes.
float attend_by_lanes(const AttentionTile& tile);

}  // namespace milrun::kernels
