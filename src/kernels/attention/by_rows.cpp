#include <algorithm>
#include <limits>

#include "core/buffer.h"
#include "kernels/attention/rows.h"
#include "kernels/attention/tile.h"

namespace milrun::kernels {
namespace {

/// Spread into `spare` if it is one value.
const float* row_of(const Addend& addend, int64_t row, Range live, float* spare) {
  if (addend.data == nullptr) return nullptr;
  const float* values = addend.data + row * addend.row_stride;
  if (addend.position_stride != 0) return values + live.first;
  std::fill_n(spare, live.count, *values);
  return spare;
}

Matrix from_line(Matrix matrix, int64_t line) {
  if (matrix.fp16 != nullptr) {
    matrix.fp16 += line * matrix.row_stride;
  } else {
    matrix.data += line * matrix.row_stride;
  }
  return matrix;
}

/// A state has mostly left the caches since the last call, and its first lines are too few for the CPU to foresee.
void prefetch_start(const Matrix& matrix, Range live) {
  constexpr int64_t kMostHalves = 4096;
  if (matrix.fp16 == nullptr || !is_row_major(matrix)) return;
  for (int64_t i = 0; i < std::min(kMostHalves, live.count * matrix.row_stride); i += 32)
    __builtin_prefetch(matrix.fp16 + live.first * matrix.row_stride + i);
}

}  // namespace

float attend_by_rows(const AttentionTile& tile) {
  const AttentionRowKernels kernels = attention_row_kernels();
  const Range live = tile.live;
  prefetch_start(tile.keys, live);
  prefetch_start(tile.values, live);
  // Room for a whole last vector, and an odd number of cache lines so that rows fall in different cache sets.
  const int64_t stride = round_up(live.count, 16) | 16;
  thread_local Buffer scratch;
  auto* scores = scratch.reserve_for<float>((tile.rows + 2) * stride + tile.rows);
  float* spare = scores + tile.rows * stride;
  float* sums = spare + 2 * stride;
  matmul({}, {tile.rows, live.count, tile.features, tile.query, from_line(tile.keys, live.first), scores, stride});
  float least_top = std::numeric_limits<float>::infinity();
  for (int64_t i = 0; i < tile.rows; ++i) {
    const Weights weights = kernels.weigh(scores + i * stride, live.count, row_of(tile.bias, i, live, spare),
                                          tile.scale, row_of(tile.mask, i, live, spare + stride), tile.highest_fill);
    sums[i] = weights.sum;
    least_top = std::min(least_top, weights.top);
  }
  matmul({}, {tile.rows, tile.value_features, live.count, Matrix::row_major(scores, stride),
              transposed(from_line(tile.values, live.first)), tile.out, tile.out_stride});
  for (int64_t i = 0; i < tile.rows && live.count > 0; ++i)
    kernels.scale(tile.out + i * tile.out_stride, tile.value_features, 1 / sums[i]);
  return least_top;
}

}  // namespace milrun::kernels
