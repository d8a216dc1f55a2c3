// The methods of attention, each for one tile: some queries of one head, over some of its positions.
#pragma once

#include <optional>

#include "kernels/matmul.h"

namespace milrun::kernels {

/// The bias or the mask, from the tile's first row and the head's first position on.
struct Addend {
  const float* data = nullptr;  ///< Null if there is none.
  int64_t row_stride = 0;
  int64_t position_stride = 0;  ///< 1 or 0.
};

/// Writes out[position * width + row], and zeros in the rest of the last vector. Null if there is no addend.
const float* as_panel(const Addend& addend, int64_t rows, Range positions, int64_t width, float* out);

struct AttentionTile {
  int64_t rows = 0;
  int64_t features = 0;
  int64_t value_features = 0;
  Range live;  ///< The positions to attend to.
  Matrix query;
  /// Each has a row for every position of the head.
  Matrix keys;
  Matrix values;
  /// Tiles with the same id have the same keys and values, so a thread converts those once for all of them.
  std::uint64_t kv_id = 0;
  Range likely;  ///< The positions that those tiles are expected to attend to, and so the ones to convert.
  float scale = 1;
  Addend bias;
  Addend mask;
  float highest_fill = 0;  ///< Mask values up to this replace their scores. None do if it is NaN.
  float* out = nullptr;
  int64_t out_stride = 0;
};

// Each returns the least of the queries' largest scores, which the caller needs to prove that skipping was right.

/// For a few queries: a GEMV with the keys gives each a row of scores, and after the softmax a second takes the values.
float attend_by_gemv(const AttentionTile& tile);

/// Flash attention, for at most a panel of queries. It computes the transposed scores, keys * transpose(queries), so
/// each query has a lane. The keys and values are then the broadcast operand of the micro-kernel and need no packing,
/// the scores come out as the panel of the second GEMM, and no sum of the softmax crosses lanes.
float attend_flash(const AttentionTile& tile);

/// The same in int16, for at most kBlockWords features. Gives nothing if the tile needs fp32: because an element is not
/// finite, because `live` is not within `likely`, or, if `is_checked`, because fp16 would be more accurate.
std::optional<float> attend_flash_int16(const AttentionTile& tile, bool is_checked);

}  // namespace milrun::kernels
