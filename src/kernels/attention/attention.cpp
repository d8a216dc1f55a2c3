// Divides attention into tiles of queries for the threads, and works out which positions each tile can skip.
//
// A tile first attends only to the span that its mask leaves open. That is right if the skipped positions would have
// had a weight of exactly zero. By the Cauchy-Schwarz inequality no score exceeds |query| * |key| * scale, so it is
// enough that this bound plus the skipped mask values lies kUnderflow below every query's largest score, and that the
// skipped keys and values are finite. If that cannot be shown, the tile runs again over all positions.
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
/// In a mask that stands for a `select`, every negative value is a fill.
constexpr float kHighestFill = -std::numeric_limits<float>::min();
/// exp(-104) is zero in fp32.
constexpr float kUnderflow = 104;

class TiledAttention {
 public:
  TiledAttention(const Context& context, const Attention& attention)
      : a_(attention),
        arithmetic_(context.arithmetic),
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
    is_flash_ = choose_method(a_) == AttentionMethod::kFlash;
  }

  void run() {
    if (skips_) find_live_spans();
    is_int16_ = is_flash_ && may_quantize(arithmetic_) && int16_pays();
    // Successive tiles share their keys and values, which a thread then prepares and measures once.
    static std::atomic<std::uint64_t> next_kv_id = 1;
    const int64_t per_kv = a_.group * tiles_;
    const std::uint64_t first_id = next_kv_id.fetch_add(batch_.count() / a_.group, std::memory_order_relaxed);
    parallel_for(threads_, batch_.count() * tiles_,
                 [&](int64_t i) { attend_tile(unflatten(i / tiles_, batch_), i % tiles_, first_id + i / per_kv); });
  }

 private:
  /// The work, counted in multiplications. With a few queries, reading an fp16 KV cache from memory takes about four
  /// times as long as the arithmetic.
  int64_t work() const {
    constexpr double kAmple = 1e18;
    const double weight = a_.keys.is_fp16 && rows_ <= kMaxGemvRows ? 4 : 1;
    return static_cast<int64_t>(std::min(kAmple, weight * batch_.count() * rows_ * positions_ * (2 * features_ + 16)));
  }

  /// Quantizing a head takes about as long as one tile in fp32, and a short tile has too much else to do. With 64
  /// features, int16 is slower over 64 positions, 1.4 times as quick over 260, and 1.7 times over 1500.
  bool int16_pays() const {
    constexpr int64_t kLeastQueries = 96;
    constexpr int64_t kLeastPositions = 96;
    constexpr int64_t kLeastFeatures = 16;
    const WordKernels& int16 = micro_kernels().int16;
    return int16.gemm != nullptr && int16.speed >= 2 && rows_ * a_.group >= kLeastQueries &&
           likely_.count >= kLeastPositions && likely_.count <= INT32_MAX && features_ >= kLeastFeatures &&
           features_ <= kBlockWords && a_.out.shape.back() >= kLeastFeatures;
  }

  Range rows_of(int64_t tile) const { return {tile * tile_rows_, std::min(tile_rows_, rows_ - tile * tile_rows_)}; }

  const float* row_of(const TensorRef& tensor, const Shape& index, int64_t row) const {
    return tensor.floats() + offset_of(index, tensor.strides) + row * tensor.strides[rank_];
  }

  /// The keys or the values of one head, with a row for each position.
  Matrix matrix_of(const KvTensor& kv, Shape index) const {
    if (rank_ > 0) index.back() /= a_.group;
    const Shape& strides = kv.tensor.strides;
    const int64_t offset = offset_of(index, strides);
    if (!kv.is_fp16) return {kv.tensor.floats() + offset, strides[rank_], strides.back()};
    return {.row_stride = strides[rank_],
            .k_stride = strides.back(),
            .fp16 = static_cast<const uint16_t*>(kv.tensor.data) + offset};
  }

  bool has_only_zeros(const Shape& index, Range rows, const UnmaskedSpan& span) const {
    for (int64_t row = rows.first; row < (a_.mask->strides[rank_] == 0 ? rows.first + 1 : rows.end()); ++row) {
      if (sum_of_squares(row_of(*a_.mask, index, row) + span.begin, span.end - span.begin) != 0) return false;
    }
    return true;
  }

  /// Finds the unmasked span of each tile of each distinct mask. Mostly all heads share one mask.
  void find_live_spans() {
    Shape masks = batch_;
    for (int axis = 0; axis < rank_; ++axis) masks[axis] = a_.mask->strides[axis] == 0 ? 1 : batch_[axis];
    span_strides_ = TensorRef::dense(DType::kFp32, masks, nullptr).broadcast_to(batch_).strides;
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

  float max_norm(const Matrix& kv, Range positions, int64_t features) const {
    if (kv.data != nullptr && is_row_major(kv)) {
      const float* first = kv.data + positions.first * kv.row_stride;
      return std::sqrt(max_squared_norm(first, positions.count, kv.row_stride, features));
    }
    constexpr int64_t kRows = 32;
    thread_local Buffer scratch;
    auto* rows = scratch.reserve_for<float>(kRows * features);
    float top = 0;
    for (int64_t first = positions.first; first < positions.end() && !std::isnan(top); first += kRows) {
      const int64_t count = std::min(kRows, positions.end() - first);
      read_rows(kv, {first, count}, {0, features}, rows, features);
      top = std::max(max_squared_norm(rows, count, features, features), top);
    }
    return std::sqrt(top);
  }

  /// Whether the keys and values that some tile skips are all finite. If not, they would make the result NaN even with
  /// a weight of zero. A thread's successive tiles mostly have the same ones, so it remembers this answer and
  /// `key_norm`. That saves Qwen3-ASR's decoder 2% of its time.
  bool is_finite(const AttentionTile& tile) const {
    thread_local std::uint64_t checked_id = 0;
    thread_local bool answer = false;
    if (std::exchange(checked_id, tile.kv_id) == tile.kv_id) return answer;
    const auto is_finite_outside = [&](const KvTensor& kv, const Matrix& rows) {
      const int64_t features = kv.tensor.shape.back();
      return kv.is_known_finite ||
             (std::isfinite(max_norm(rows, {0, always_.first}, features)) &&
              std::isfinite(max_norm(rows, {always_.end(), positions_ - always_.end()}, features)));
    };
    answer = is_finite_outside(a_.keys, tile.keys) && is_finite_outside(a_.values, tile.values);
    return answer;
  }

  Addend addend_of(const std::optional<TensorRef>& tensor, const Shape& index, int64_t row) const {
    return tensor ? Addend{row_of(*tensor, index, row), tensor->strides[rank_], tensor->strides.back()} : Addend{};
  }

  void attend_tile(const Shape& index, int64_t number, std::uint64_t kv_id) const {
    const Range rows = rows_of(number);
    AttentionTile tile{.rows = rows.count,
                       .features = features_,
                       .value_features = a_.out.shape.back(),
                       .query = Matrix::row_major(row_of(a_.query, index, rows.first), a_.query.strides[rank_]),
                       .keys = matrix_of(a_.keys, index),
                       .values = matrix_of(a_.values, index),
                       .kv_id = kv_id,
                       .likely = likely_,
                       .scale = a_.scale,
                       .bias = addend_of(a_.bias, index, rows.first),
                       .mask = addend_of(a_.mask, index, rows.first),
                       .highest_fill = a_.mask_fills ? kHighestFill : std::numeric_limits<float>::quiet_NaN(),
                       .out = const_cast<float*>(row_of(a_.out, index, rows.first)),
                       .out_stride = a_.out.strides[rank_]};
    const int64_t at = skips_ ? offset_of(index, span_strides_) * tiles_ + number : 0;
    const UnmaskedSpan span = skips_ ? spans_[at] : UnmaskedSpan{0, positions_};
    const Addend mask = tile.mask;
    const auto attend_over = [&](Range live) {
      tile.live = live;
      // Most masks add only zeros within the span. Not transposing those for each head saves MiniLM 1% of its time.
      tile.mask = skips_ && adds_zeros_[at] != 0 && live.count == span.end - span.begin ? Addend{} : mask;
      if (is_int16_) {
        if (const auto least_top = attend_flash_int16(tile, arithmetic_ != Arithmetic::kAsInt8)) return *least_top;
      }
      return is_flash_ ? attend_flash(tile) : attend_by_gemv(tile);
    };
    if (span.end - span.begin < positions_ && is_finite(tile)) {
      const float least_top = attend_over({span.begin, span.end - span.begin});
      if (span.max_outside == -kInf) return;
      thread_local std::uint64_t measured_id = 0;
      thread_local float key_norm = 0;
      if (measured_id != kv_id) key_norm = max_norm(tile.keys, {0, positions_}, features_);
      measured_id = kv_id;
      const float query_norm =
          std::sqrt(max_squared_norm(tile.query.data, rows.count, tile.query.row_stride, features_));
      if (span.max_outside + query_norm * key_norm * std::abs(a_.scale) < least_top - kUnderflow) return;
    }
    attend_over({0, positions_});
  }

  const Attention& a_;
  Arithmetic arithmetic_;
  int rank_;
  Shape batch_;
  int64_t rows_;
  int64_t positions_;
  int64_t features_;
  int threads_;
  bool skips_;
  bool is_flash_;
  bool is_int16_ = false;
  /// The positions that some tile attends to, and those that all do.
  Range likely_{0, positions_};
  Range always_;
  int64_t tile_rows_;
  int64_t tiles_;
  std::vector<UnmaskedSpan> spans_;
  std::vector<char> adds_zeros_;  ///< Within each of `spans_`.
  Shape span_strides_;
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
