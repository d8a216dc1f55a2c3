// Attention a tile of rows at a time, so that the scores never leave the cache.
#include "kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/attention/rows.h"
#include "kernels/matmul/matrix.h"
#include "kernels/matmul/methods.h"

namespace milrun::kernels {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
/// A mask value this far below its row's largest is worth trying to skip.
constexpr float kMaskGap = 1000;
/// exp(-104) is zero in fp32.
constexpr float kUnderflow = 104;

class TiledAttention {
 public:
  TiledAttention(const Context& context, const Attention& attention)
      : a_(attention),
        kernels_(attention_row_kernels()),
        rank_(a_.out.rank() - 2),
        batch_(a_.out.shape.slice(0, rank_)),
        rows_(a_.out.shape[rank_]),
        positions_(a_.keys.tensor.shape[rank_]),
        features_(a_.query.shape.back()),
        threads_(threads_for(context, batch_.count() * rows_ * positions_ * (2 * features_ + 16))) {
    constexpr int64_t kLeastWorthSkipping = 32;
    skips_ = a_.mask && !a_.bias && a_.mask->strides.back() == 1 && positions_ >= kLeastWorthSkipping;
    // Tall tiles pack the keys and values less often. Short ones stay in a cache, and follow a mask's edge more
    // closely.
    constexpr int64_t kScoreFloats = 192 << 10;
    const bool mask_has_edge = skips_ && a_.mask->strides[rank_] != 0;
    const int64_t most =
        mask_has_edge ? 66 : std::clamp<int64_t>(kScoreFloats / std::max<int64_t>(positions_, 1), 48, 192);
    tile_rows_ = round_up(ceil_div(rows_, ceil_div(rows_, most)), 6);
    tiles_ = ceil_div(rows_, tile_rows_);
  }

  void run() {
    if (skips_) find_live_spans();
    // A task covers the heads that share keys, so that it measures those once.
    const int64_t sets = batch_.count() / a_.group;
    const int64_t parts = sets % threads_ == 0 || sets >= int64_t{4} * threads_ ? 1 : a_.group * tiles_;
    const int64_t per_task = a_.group * tiles_ / parts;
    parallel_for(threads_, sets * parts, [&](int64_t task) {
      std::optional<float> longest_key;
      for (int64_t i = task * per_task; i < (task + 1) * per_task; ++i)
        attend_tile(unflatten(i / tiles_, batch_), i % tiles_, longest_key);
    });
  }

 private:
  Range rows_of(int64_t tile) const { return {tile * tile_rows_, std::min(tile_rows_, rows_ - tile * tile_rows_)}; }

  const float* row_of(const TensorRef& tensor, const Shape& index, int64_t row) const {
    return tensor.floats() + offset_of(index, tensor.strides) + row * tensor.strides[rank_];
  }

  /// Lines are positions, from `first` on.
  Matrix matrix_of(const AttentionMemory& memory, Shape index, int64_t first) const {
    if (rank_ > 0) index.back() /= a_.group;
    const Shape& strides = memory.tensor.strides;
    const int64_t offset = offset_of(index, strides) + first * strides[rank_];
    if (!memory.is_fp16) return {memory.tensor.floats() + offset, strides[rank_], strides.back()};
    return {.line_stride = strides[rank_],
            .depth_stride = strides.back(),
            .halves = static_cast<const uint16_t*>(memory.tensor.data) + offset};
  }

  /// For each tile of each distinct mask, which the heads mostly share.
  void find_live_spans() {
    Shape masks = batch_;
    for (int axis = 0; axis < rank_; ++axis) masks[axis] = a_.mask->strides[axis] == 0 ? 1 : batch_[axis];
    span_steps_ = TensorRef::dense(DType::kFp32, masks, nullptr).broadcast_to(batch_).strides;
    spans_.resize(masks.count() * tiles_);
    parallel_ranges(threads_, std::ssize(spans_), ceil_div(2 * kStreamGrain, tile_rows_ * positions_),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        const Shape index = unflatten(i / tiles_, masks);
                        const Range rows = rows_of(i % tiles_);
                        LiveSpan all{positions_, 0, -kInf};
                        for (int64_t row = rows.first;
                             row < (a_.mask->strides[rank_] == 0 ? rows.first + 1 : rows.end()); ++row) {
                          const LiveSpan span = kernels_.find_live(row_of(*a_.mask, index, row), positions_, kMaskGap);
                          all = {std::min(all.begin, span.begin), std::max(all.end, span.end),
                                 std::max(all.skipped_top, span.skipped_top)};
                        }
                        // Whole vectors are quicker than fewer positions.
                        spans_[i] = {all.begin / 8 * 8, std::min(positions_, round_up(all.end, 8)), all.skipped_top};
                      }
                    });
  }

  float longest_line(const Matrix& keys) const {
    constexpr int64_t kLines = 32;
    thread_local Buffer scratch;
    auto* lines = scratch.reserve_for<float>(kLines * features_);
    float top = 0;
    for (int64_t first = 0; first < positions_ && !std::isnan(top); first += kLines) {
      const int64_t count = std::min(kLines, positions_ - first);
      read_lines(keys, {first, count}, {0, features_}, lines, features_);
      top = std::max(kernels_.top_squares(lines, count, features_, features_), top);
    }
    return std::sqrt(top);
  }

  void attend_tile(const Shape& index, int64_t tile, std::optional<float>& longest_key) const {
    const Range rows = rows_of(tile);
    if (skips_) {
      const LiveSpan span = spans_[offset_of(index, span_steps_) * tiles_ + tile];
      const float least_top = attend_over(index, rows, {span.begin, span.end - span.begin});
      if (span.end - span.begin == positions_ || span.skipped_top == -kInf) return;
      if (!longest_key) longest_key = longest_line(matrix_of(a_.keys, index, 0));
      const float longest_query = std::sqrt(
          kernels_.top_squares(row_of(a_.query, index, rows.first), rows.count, a_.query.strides[rank_], features_));
      if (span.skipped_top + longest_query * *longest_key * std::abs(a_.scale) < least_top - kUnderflow) return;
    }
    attend_over(index, rows, {0, positions_});
  }

  /// A row of the bias or the mask, spread into `spare` if it is one value.
  const float* addend(const std::optional<TensorRef>& tensor, const Shape& index, int64_t row, Range live,
                      float* spare) const {
    if (!tensor) return nullptr;
    const float* values = row_of(*tensor, index, row);
    if (tensor->strides.back() != 0) return values + live.first;
    std::fill_n(spare, live.count, *values);
    return spare;
  }

  /// Returns the least of the rows' largest scores.
  float attend_over(const Shape& index, Range rows, Range live) const {
    // Room for a whole last vector, and an odd number of cache lines so that rows fall in different cache sets.
    const int64_t stride = round_up(live.count, 16) | 16;
    thread_local Buffer scratch;
    auto* scores = scratch.reserve_for<float>((rows.count + 2) * stride + rows.count);
    float* spare = scores + rows.count * stride;
    float* sums = spare + 2 * stride;
    const Matrix query = Matrix::rows(row_of(a_.query, index, rows.first), a_.query.strides[rank_]);
    multiply({}, {rows.count, live.count, features_, query, matrix_of(a_.keys, index, live.first), scores, stride});
    float least_top = kInf;
    for (int64_t i = 0; i < rows.count; ++i) {
      const Weights weights =
          kernels_.weigh(scores + i * stride, live.count, addend(a_.bias, index, rows.first + i, live, spare), a_.scale,
                         addend(a_.mask, index, rows.first + i, live, spare + stride));
      sums[i] = weights.sum;
      least_top = std::min(least_top, weights.top);
    }
    Matrix values = matrix_of(a_.values, index, live.first);
    std::swap(values.line_stride, values.depth_stride);
    auto* out = const_cast<float*>(row_of(a_.out, index, rows.first));
    const int64_t out_stride = a_.out.strides[rank_];
    multiply({}, {rows.count, a_.out.shape.back(), live.count, Matrix::rows(scores, stride), values, out, out_stride});
    for (int64_t i = 0; i < rows.count && live.count > 0; ++i)
      kernels_.scale(out + i * out_stride, a_.out.shape.back(), 1 / sums[i]);
    return least_top;
  }

  const Attention& a_;
  AttentionRowKernels kernels_;
  int rank_;
  Shape batch_;
  int64_t rows_;
  int64_t positions_;
  int64_t features_;
  int threads_;
  bool skips_;
  int64_t tile_rows_;
  int64_t tiles_;
  std::vector<LiveSpan> spans_;
  Shape span_steps_;
};

/// With one row a head, the heads that share keys serve as the rows of one, and the keys are read once for all.
Attention with_groups_as_rows(Attention attention) {
  const int rows = attention.out.rank() - 2;
  const auto regroup = [&](TensorRef& tensor) {
    tensor.shape[rows] = attention.group;
    tensor.strides[rows] = tensor.strides[rows - 1];
    tensor.shape[rows - 1] /= attention.group;
    tensor.strides[rows - 1] *= attention.group;
  };
  regroup(attention.query);
  regroup(attention.out);
  if (attention.bias) regroup(*attention.bias);
  if (attention.mask) regroup(*attention.mask);
  attention.group = 1;
  return attention;
}

}  // namespace

void attend(const Context& context, const Attention& attention) {
  if (attention.out.count() == 0) return;
  const bool regroups = attention.group > 1 && attention.out.shape[attention.out.rank() - 2] == 1;
  TiledAttention(context, regroups ? with_groups_as_rows(attention) : attention).run();
}

}  // namespace milrun::kernels
