// Attention a tile of rows at a time, so that the scores never leave the cache.
#include "kernels/attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/attention/tile.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/micro_kernels.h"
#include "kernels/squares.h"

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

        rank_(a_.out.rank() - 2),
        batch_(a_.out.shape.slice(0, rank_)),
        rows_(a_.out.shape[rank_]),
        positions_(a_.keys.tensor.shape[rank_]),
        features_(a_.query.shape.back()),
        threads_(threads_for(context, work())) {
    constexpr int64_t kLeastWorthSkipping = 32;
    skips_ = a_.mask && !a_.bias && a_.mask->strides.back() == 1 && positions_ >= kLeastWorthSkipping;
    tile_rows_ = micro_kernels().width;
    tiles_ = ceil_div(rows_, tile_rows_);
    by_lanes_ = choose_method(a_) == AttentionMethod::kFlash;
  }

  void run() {
    if (skips_) find_live_spans();
    // Successive tiles share their keys and values, which a thread then prepares and measures once.
    static std::atomic<std::uint64_t> next_memory_id = 1;
    const int64_t per_memory = a_.group * tiles_;
    const std::uint64_t first_id = next_memory_id.fetch_add(batch_.count() / a_.group, std::memory_order_relaxed);
    parallel_for(threads_, batch_.count() * tiles_,
                 [&](int64_t i) { attend_tile(unflatten(i / tiles_, batch_), i % tiles_, first_id + i / per_memory); });
  }

 private:
  /// In multiplications. A state comes from memory, which costs a few rows about four times as much.
  int64_t work() const {
    constexpr double kAmple = 1e18;
    const double weight = a_.keys.is_fp16 && rows_ <= kMaxGemvRows ? 4 : 1;
    return static_cast<int64_t>(std::min(kAmple, weight * batch_.count() * rows_ * positions_ * (2 * features_ + 16)));
  }

  Range rows_of(int64_t tile) const { return {tile * tile_rows_, std::min(tile_rows_, rows_ - tile * tile_rows_)}; }

  const float* row_of(const TensorRef& tensor, const Shape& index, int64_t row) const {
    return tensor.floats() + offset_of(index, tensor.strides) + row * tensor.strides[rank_];
  }

  /// Lines are positions.
  Matrix matrix_of(const KvTensor& memory, Shape index) const {
    if (rank_ > 0) index.back() /= a_.group;
    const Shape& strides = memory.tensor.strides;
    const int64_t offset = offset_of(index, strides);
    if (!memory.is_fp16) return {memory.tensor.floats() + offset, strides[rank_], strides.back()};
    return {.row_stride = strides[rank_],
            .k_stride = strides.back(),
            .fp16 = static_cast<const uint16_t*>(memory.tensor.data) + offset};
  }

  bool has_only_zeros(const Shape& index, Range rows, const UnmaskedSpan& span) const {
    for (int64_t row = rows.first; row < (a_.mask->strides[rank_] == 0 ? rows.first + 1 : rows.end()); ++row) {
      if (sum_of_squares(row_of(*a_.mask, index, row) + span.begin, span.end - span.begin) != 0) return false;
    }
    return true;
  }

  /// For each tile of each distinct mask, which the heads mostly share.
  void find_live_spans() {
    Shape masks = batch_;
    for (int axis = 0; axis < rank_; ++axis) masks[axis] = a_.mask->strides[axis] == 0 ? 1 : batch_[axis];
    span_steps_ = TensorRef::dense(DType::kFp32, masks, nullptr).broadcast_to(batch_).strides;
    spans_.resize(masks.count() * tiles_);
    adds_zeros_.resize(spans_.size());
    parallel_ranges(threads_, std::ssize(spans_), ceil_div(2 * kStreamGrain, tile_rows_ * positions_),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        const Shape index = unflatten(i / tiles_, masks);
                        const Range rows = rows_of(i % tiles_);
                        UnmaskedSpan all{positions_, 0, -kInf};
                        for (int64_t row = rows.first;
                             row < (a_.mask->strides[rank_] == 0 ? rows.first + 1 : rows.end()); ++row) {
                          const UnmaskedSpan span = find_unmasked(row_of(*a_.mask, index, row), positions_, kMaskGap);
                          all = {std::min(all.begin, span.begin), std::max(all.end, span.end),
                                 std::max(all.max_outside, span.max_outside)};
                        }
                        // Whole vectors are quicker than fewer positions.
                        spans_[i] = {all.begin / 8 * 8, std::min(positions_, round_up(all.end, 8)), all.max_outside};
                        adds_zeros_[i] = static_cast<char>(has_only_zeros(index, rows, spans_[i]));
                      }
                    });
    const int64_t begin = std::ranges::min(spans_, {}, &UnmaskedSpan::begin).begin;
    likely_ = {begin, std::ranges::max(spans_, {}, &UnmaskedSpan::end).end - begin};
    const int64_t latest = std::ranges::max(spans_, {}, &UnmaskedSpan::begin).begin;
    always_ = {latest, std::max<int64_t>(0, std::ranges::min(spans_, {}, &UnmaskedSpan::end).end - latest)};
  }

  float longest_line(const Matrix& memory, Range positions, int64_t features) const {
    if (memory.data != nullptr && is_row_major(memory)) {
      const float* first = memory.data + positions.first * memory.row_stride;
      return std::sqrt(max_squared_norm(first, positions.count, memory.row_stride, features));
    }
    constexpr int64_t kLines = 32;
    thread_local Buffer scratch;
    auto* lines = scratch.reserve_for<float>(kLines * features);
    float top = 0;
    for (int64_t first = positions.first; first < positions.end() && !std::isnan(top); first += kLines) {
      const int64_t count = std::min(kLines, positions.end() - first);
      read_rows(memory, {first, count}, {0, features}, lines, features);
      top = std::max(max_squared_norm(lines, count, features, features), top);
    }
    return std::sqrt(top);
  }

  /// A weight of zero does not remove an infinity or a NaN. Only positions that some tile skips are read.
  bool is_finite(const AttentionTile& tile) const {
    thread_local std::uint64_t checked_id = 0;
    thread_local bool answer = false;
    if (std::exchange(checked_id, tile.memory_id) == tile.memory_id) return answer;
    const auto is_finite_outside = [&](const KvTensor& memory, const Matrix& lines) {
      const int64_t features = memory.tensor.shape.back();
      return memory.is_known_finite ||
             (std::isfinite(longest_line(lines, {0, always_.first}, features)) &&
              std::isfinite(longest_line(lines, {always_.end(), positions_ - always_.end()}, features)));
    };
    answer = is_finite_outside(a_.keys, tile.keys) && is_finite_outside(a_.values, tile.values);
    return answer;
  }

  Addend addend_of(const std::optional<TensorRef>& tensor, const Shape& index, int64_t row) const {
    return tensor ? Addend{row_of(*tensor, index, row), tensor->strides[rank_], tensor->strides.back()} : Addend{};
  }

  void attend_tile(const Shape& index, int64_t number, std::uint64_t memory_id) const {
    const Range rows = rows_of(number);
    AttentionTile tile{.rows = rows.count,
                       .features = features_,
                       .value_features = a_.out.shape.back(),
                       .query = Matrix::row_major(row_of(a_.query, index, rows.first), a_.query.strides[rank_]),
                       .keys = matrix_of(a_.keys, index),
                       .values = matrix_of(a_.values, index),
                       .memory_id = memory_id,
                       .likely = likely_,
                       .scale = a_.scale,
                       .bias = addend_of(a_.bias, index, rows.first),
                       .mask = addend_of(a_.mask, index, rows.first),
                       .highest_fill = a_.mask_fills ? kHighestFill : std::numeric_limits<float>::quiet_NaN(),
                       .out = const_cast<float*>(row_of(a_.out, index, rows.first)),
                       .out_stride = a_.out.strides[rank_]};
    const int64_t at = skips_ ? offset_of(index, span_steps_) * tiles_ + number : 0;
    const UnmaskedSpan span = skips_ ? spans_[at] : UnmaskedSpan{0, positions_};
    const Addend mask = tile.mask;
    const auto attend_over = [&](Range live) {
      tile.live = live;
      // Laying a mask out for each head takes an encoder 2% of its time, and most add nothing to the live scores.
      tile.mask = skips_ && adds_zeros_[at] != 0 && live.count == span.end - span.begin ? Addend{} : mask;
      return by_lanes_ ? attend_by_lanes(tile) : attend_by_rows(tile);
    };
    if (span.end - span.begin < positions_ && is_finite(tile)) {
      const float least_top = attend_over({span.begin, span.end - span.begin});
      if (span.max_outside == -kInf) return;
      thread_local std::uint64_t measured_id = 0;
      thread_local float longest_key = 0;
      if (measured_id != memory_id) longest_key = longest_line(tile.keys, {0, positions_}, features_);
      measured_id = memory_id;
      const float longest_query =
          std::sqrt(max_squared_norm(tile.query.data, rows.count, tile.query.row_stride, features_));
      if (span.max_outside + longest_query * longest_key * std::abs(a_.scale) < least_top - kUnderflow) return;
    }
    attend_over({0, positions_});
  }

  const Attention& a_;

  int rank_;
  Shape batch_;
  int64_t rows_;
  int64_t positions_;
  int64_t features_;
  int threads_;
  bool skips_;
  bool by_lanes_;
  /// The positions that some tile attends to, and those that all do.
  Range likely_{0, positions_};
  Range always_;
  int64_t tile_rows_;
  int64_t tiles_;
  std::vector<UnmaskedSpan> spans_;
  std::vector<char> adds_zeros_;  ///< Within each of `spans_`.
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

std::string_view to_string(AttentionMethod method) { return method == AttentionMethod::kFlash ? "flash" : "gemv"; }

AttentionMethod choose_method(const Attention& attention) {
  const int axis = attention.out.rank() - 2;
  // `with_groups_as_rows` applies if a head has one query.
  const int64_t queries = attention.out.shape[axis] == 1 ? attention.group : attention.out.shape[axis];
  const bool is_empty = attention.keys.tensor.shape[axis] == 0 || attention.query.shape.back() == 0;
  return queries > kMaxGemvRows && !is_empty ? AttentionMethod::kFlash : AttentionMethod::kGemv;
}

void attend(const Context& context, const Attention& attention) {
  if (attention.out.count() == 0) return;
  const bool regroups = attention.group > 1 && attention.out.shape[attention.out.rank() - 2] == 1;
  TiledAttention(context, regroups ? with_groups_as_rows(attention) : attention).run();
}

}  // namespace milrun::kernels
