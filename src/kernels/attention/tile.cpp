#include "kernels/attention/tile.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/buffer.h"
#include "kernels/attention/softmax.h"
#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {
namespace {

/// One row of the bias or the mask, or null. If it is one value, that is repeated in `spare`.
const float* row_of(const Addend& addend, int64_t row, Range live, float* spare) {
  if (addend.data == nullptr) return nullptr;
  const float* values = addend.data + row * addend.row_stride;
  if (addend.position_stride != 0) return values + live.first;
  std::fill_n(spare, live.count, *values);
  return spare;
}

Matrix from_row(Matrix matrix, int64_t row) {
  if (matrix.fp16 != nullptr) {
    matrix.fp16 += row * matrix.row_stride;
  } else {
    matrix.data += row * matrix.row_stride;
  }
  return matrix;
}

Matrix transposed(Matrix matrix) {
  std::swap(matrix.row_stride, matrix.k_stride);
  return matrix;
}

/// The scores of a block are 128 positions by at most 32 queries: 16 kB, which is half of L1.
constexpr int64_t kBlockPositions = 128;

/// Keys or values as rows of floats. They are copied only if they must be, and then once for all the tiles of a head,
/// which saves attention over 512 positions 23% of its time.
class KvAsFloats {
 public:
  /// Returns the word at the start of `rows` and `columns`. A copy also covers the wider ranges, for the later tiles
  /// that have the same `id`.
  const Word* find(std::uint64_t id, const Matrix& matrix, Range rows, Range columns, Range wider_rows,
                   Range wider_columns) {
    if (floats_of(matrix) != nullptr && is_row_major(matrix)) {
      stride_ = matrix.row_stride;
      id_ = 0;
      return reinterpret_cast<const Word*>(matrix.data) + rows.first * stride_ + columns.first;
    }
    if (id != id_ || !contains(rows_, rows) || !contains(columns_, columns)) {
      id_ = 0;
      rows_ = contains(wider_rows, rows) ? wider_rows : rows;
      columns_ = contains(wider_columns, columns) ? wider_columns : columns;
      stride_ = round_up(columns_.count, 16) | (columns_.count > 128 ? 16 : 0);
      read_rows(matrix, rows_, columns_, copy_.reserve_for<float>(rows_.count * stride_), stride_);
      id_ = id;
    }
    return copy_.as<Word>() + (rows.first - rows_.first) * stride_ + (columns.first - columns_.first);
  }

  int64_t stride() const { return stride_; }

 private:
  static bool contains(Range outer, Range inner) { return outer.first <= inner.first && inner.end() <= outer.end(); }

  Buffer copy_;
  std::uint64_t id_ = 0;
  Range rows_;
  Range columns_;
  int64_t stride_ = 0;
};

}  // namespace

const float* as_panel(const Addend& addend, int64_t rows, Range positions, int64_t width, float* out) {
  if (addend.data == nullptr) return nullptr;
  if (rows % (width / 2) != 0) std::fill_n(out, positions.count * width, 0.0F);
  if (addend.position_stride != 0) {
    transpose(addend.data + positions.first, addend.row_stride, rows, positions.count, out, width);
  } else {
    for (int64_t i = 0; i < rows * positions.count; ++i)
      out[i / rows * width + i % rows] = addend.data[i % rows * addend.row_stride];
  }
  return out;
}

float attend_by_gemv(const AttentionTile& tile) {
  const SoftmaxKernels kernels = softmax_kernels();
  const Range live = tile.live;
  // Room for a whole last vector, and an odd number of cache lines so that rows fall in different cache sets.
  const int64_t stride = round_up(live.count, 16) | 16;
  thread_local Buffer scratch;
  auto* scores = scratch.reserve_for<float>((tile.rows + 2) * stride + tile.rows);
  float* spare = scores + tile.rows * stride;
  float* sums = spare + 2 * stride;
  matmul({}, {.m = tile.rows,
              .n = live.count,
              .k = tile.features,
              .a = tile.query,
              .b = from_row(tile.keys, live.first),
              .out = scores,
              .out_stride = stride});
  float least_top = std::numeric_limits<float>::infinity();
  for (int64_t i = 0; i < tile.rows; ++i) {
    const RowSoftmax softmax =
        kernels.row_exp(scores + i * stride, live.count, row_of(tile.bias, i, live, spare), tile.scale,
                        row_of(tile.mask, i, live, spare + stride), tile.highest_fill);
    sums[i] = softmax.sum;
    least_top = std::min(least_top, softmax.top);
  }
  matmul({}, {.m = tile.rows,
              .n = tile.value_features,
              .k = live.count,
              .a = Matrix::row_major(scores, stride),
              .b = transposed(from_row(tile.values, live.first)),
              .out = tile.out,
              .out_stride = tile.out_stride});
  for (int64_t i = 0; i < tile.rows && live.count > 0; ++i)
    kernels.scale_row(tile.out + i * tile.out_stride, tile.value_features, 1 / sums[i]);
  return least_top;
}

float attend_flash(const AttentionTile& tile) {
  const MicroKernels& micro = micro_kernels();
  const SoftmaxKernels kernels = softmax_kernels();
  const int64_t width = micro.width;
  const int64_t lanes = round_up(tile.rows, width / 2);
  const Range live = tile.live;
  thread_local Buffer scratch;
  auto* query = scratch.reserve_for<float>((tile.features + tile.value_features + 3 * kBlockPositions) * width);
  float* results = query + tile.features * width;
  float* bias = results + tile.value_features * width;
  float* mask = bias + kBlockPositions * width;
  float* scores = mask + kBlockPositions * width;
  if (tile.rows < lanes) std::fill(query, results, 0.0F);
  read_columns(tile.query, {0, tile.rows}, {0, tile.features}, query, width);

  thread_local KvAsFloats keys;
  thread_local KvAsFloats values;
  const Range features{0, tile.features};
  const Range value_features{0, tile.value_features};
  const Word* key_words = keys.find(tile.kv_id, tile.keys, live, features, tile.likely, features);
  const Word* value_words =
      values.find(tile.kv_id, transposed(tile.values), value_features, live, value_features, tile.likely);

  OnlineSoftmax softmax{.lanes = lanes, .scale = tile.scale, .highest_fill = tile.highest_fill};
  std::ranges::fill(softmax.tops, -std::numeric_limits<float>::infinity());
  // A block at a time, so that the scores stay in L1. A larger score in a later block scales down what came before.
  for (int64_t first = 0; first < live.count; first += kBlockPositions) {
    const Range block{live.first + first, std::min(kBlockPositions, live.count - first)};
    const MicroGemm key_gemm{.words = tile.features,
                             .rows = block.count,
                             .columns = lanes,
                             .a = {const_cast<Word*>(key_words) + first * keys.stride(), keys.stride()},
                             .panel = {reinterpret_cast<Word*>(query)},
                             .out = scores,
                             .out_stride = width};
    micro.fp32.gemm(key_gemm);
    kernels.mask_panel(softmax, scores, block.count, as_panel(tile.bias, tile.rows, block, width, bias),
                       as_panel(tile.mask, tile.rows, block, width, mask));
    kernels.panel_exp(softmax, scores, block.count, results, first > 0 ? tile.value_features : 0);
    const MicroGemm value_gemm{.words = block.count,
                               .rows = tile.value_features,
                               .columns = lanes,
                               .a = {const_cast<Word*>(value_words) + first, values.stride()},
                               .panel = {reinterpret_cast<Word*>(scores)},
                               .out = results,
                               .out_stride = width,
                               .accumulates = first > 0};
    micro.fp32.gemm(value_gemm);
  }
  kernels.normalize_panel(softmax, results, tile.value_features);
  transpose(results, width, tile.value_features, tile.rows, tile.out, tile.out_stride);
  float least_top = std::numeric_limits<float>::infinity();
  for (int64_t i = 0; i < tile.rows; ++i) least_top = std::min(least_top, softmax.tops[i]);
  return least_top;
}

}  // namespace milrun::kernels
