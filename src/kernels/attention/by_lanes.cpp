#include <algorithm>
#include <limits>

#include "core/buffer.h"
#include "kernels/attention/lanes.h"
#include "kernels/attention/tile.h"
#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {
namespace {

/// Their scores take half of L1.
constexpr int64_t kBlockPositions = 128;

/// Keys or values as lines of floats. They are copied only if they must be, and then once for all the tiles of a head.
class FloatLines {
 public:
  /// The word at the start of both ranges. A copy also covers the wider ones, for later tiles.
  const Word* find(std::uint64_t id, const Matrix& matrix, Range lines, Range depth, Range wider_lines,
                   Range wider_depth) {
    // Lines that are a multiple of this apart compete for a few cache sets.
    constexpr int64_t kBadStride = 512;
    if (floats_of(matrix) != nullptr && is_row_major(matrix) && matrix.row_stride % kBadStride != 0) {
      stride_ = matrix.row_stride;
      id_ = 0;
      return reinterpret_cast<const Word*>(matrix.data) + lines.first * stride_ + depth.first;
    }
    if (id != id_ || !contains(lines_, lines) || !contains(depth_, depth)) {
      id_ = 0;
      lines_ = contains(wider_lines, lines) ? wider_lines : lines;
      depth_ = contains(wider_depth, depth) ? wider_depth : depth;
      stride_ = round_up(depth_.count, 16) | (depth_.count > 128 ? 16 : 0);
      read_rows(matrix, lines_, depth_, copy_.reserve_for<float>(lines_.count * stride_), stride_);
      id_ = id;
    }
    return copy_.as<Word>() + (lines.first - lines_.first) * stride_ + (depth.first - depth_.first);
  }

  int64_t stride() const { return stride_; }

 private:
  static bool contains(Range outer, Range inner) { return outer.first <= inner.first && inner.end() <= outer.end(); }

  Buffer copy_;
  std::uint64_t id_ = 0;
  Range lines_;
  Range depth_;
  int64_t stride_ = 0;
};

/// Writes out[position * width + row]. Null if there is no addend.
const float* in_lanes(const Addend& addend, int64_t rows, Range positions, int64_t width, float* out) {
  if (addend.data == nullptr) return nullptr;
  if (addend.position_stride != 0) {
    transpose(addend.data + positions.first, addend.row_stride, rows, positions.count, out, width);
  } else {
    for (int64_t i = 0; i < rows * positions.count; ++i)
      out[i / rows * width + i % rows] = addend.data[i % rows * addend.row_stride];
  }
  return out;
}

}  // namespace

float attend_by_lanes(const AttentionTile& tile) {
  const MicroKernels& products = micro_kernels();
  const AttentionLaneKernels kernels = attention_lane_kernels();
  const int64_t width = products.width;
  const int64_t lanes = round_up(tile.rows, width / 2);
  const Range live = tile.live;
  thread_local Buffer scratch;
  auto* query = scratch.reserve_for<float>((tile.features + tile.value_features + 3 * kBlockPositions) * width);
  float* results = query + tile.features * width;
  float* bias = results + tile.value_features * width;
  float* mask = bias + kBlockPositions * width;
  float* scores = mask + kBlockPositions * width;
  if (tile.rows < lanes) std::fill(query, scores, 0.0F);
  read_columns(tile.query, {0, tile.rows}, {0, tile.features}, query, width);

  thread_local FloatLines keys;
  thread_local FloatLines values;
  const Range features{0, tile.features};
  const Range value_features{0, tile.value_features};
  const Word* key_words = keys.find(tile.memory_id, tile.keys, live, features, tile.likely, features);
  const Word* value_words =
      values.find(tile.memory_id, transposed(tile.values), value_features, live, value_features, tile.likely);

  LaneSoftmax softmax{.lanes = lanes, .scale = tile.scale, .highest_fill = tile.highest_fill};
  std::ranges::fill(softmax.tops, -std::numeric_limits<float>::infinity());
  // A block at a time, so that the scores stay in L1. A larger score in a later block scales down what came before.
  for (int64_t first = 0; first < live.count; first += kBlockPositions) {
    const Range block{live.first + first, std::min(kBlockPositions, live.count - first)};
    MicroGemm job{tile.features, key_words + first * keys.stride(),
                  keys.stride(), block.count,
                  nullptr,       reinterpret_cast<const Word*>(query),
                  lanes,         nullptr,
                  scores,        width};
    products.fp32.gemm(job);
    kernels.adjust(softmax, scores, block.count, in_lanes(tile.bias, tile.rows, block, width, bias),
                   in_lanes(tile.mask, tile.rows, block, width, mask));
    kernels.weigh(softmax, scores, block.count, results, first > 0 ? tile.value_features : 0);
    MicroGemm weighing{block.count,     value_words + first,
                       values.stride(), tile.value_features,
                       nullptr,         reinterpret_cast<const Word*>(scores),
                       lanes,           nullptr,
                       results,         width,
                       first > 0};
    weighing.upcoming = reinterpret_cast<const std::byte*>(job.a + block.count * keys.stride());
    weighing.upcoming_bytes =
        std::min(kBlockPositions, live.count - first - block.count) * keys.stride() * int64_t{sizeof(Word)};
    products.fp32.gemm(weighing);
  }
  kernels.normalize(softmax, results, tile.value_features);
  transpose(results, width, tile.value_features, tile.rows, tile.out, tile.out_stride);
  float least_top = std::numeric_limits<float>::infinity();
  for (int64_t i = 0; i < tile.rows; ++i) least_top = std::min(least_top, softmax.tops[i]);
  return least_top;
}

}  // namespace milrun::kernels
