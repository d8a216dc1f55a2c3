// Flash attention with both matmuls in int16. As in fp32, each query has a lane, and the keys and values are broadcast.
//
// A thread quantizes the keys and values of a head once. Each feature of the keys is divided by its root mean square,
// and the queries are multiplied by that. Each value is divided by its norm, and its weight is multiplied by that, so a
// position that gets much attention and has a tiny value does not set the scale of the weights.
//
// A tile finds all its scores before it weighs any. Each query's top position then has a weight of exactly 1, and its
// value is added in fp32, so sharp attention copies values as exactly as fp16 does.
//
// Two checks compare the noise that the scales imply with fp16's. If some query's top score is too noisy, the tile is
// left to fp32. If a feature of the results is, its sums are computed again in fp32.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "core/buffer.h"
#include "kernels/attention/int16_loops.h"
#include "kernels/attention/softmax.h"
#include "kernels/attention/tile.h"
#include "kernels/matmul/methods.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

/// The variance of the relative error of a rounding to fp16, and 6 dB more, as for the GEMM.
constexpr float kAllowedVariance = 4 * 4.3e-8F;
constexpr float kNoScore = -std::numeric_limits<float>::infinity();
constexpr int64_t kWeightWords = kWeightBlock / 2;

/// A head's keys and values, over the positions that its tiles are expected to attend to. Positions count from there.
class QuantizedHead {
 public:
  /// Null if a key or a value is too large or not finite.
  static const QuantizedHead* of(const AttentionTile& tile) {
    thread_local QuantizedHead head;
    if (head.id_ != tile.kv_id) {
      head.id_ = 0;
      head.is_finite_ = head.quantize_keys(tile) && head.quantize_values(tile);
      head.id_ = tile.kv_id;
    }
    return head.is_finite_ ? &head : nullptr;
  }

  QuantizedBlock keys_from(int64_t position) const {
    return {quantized_keys_.words + position * quantized_keys_.stride, quantized_keys_.stride,
            quantized_keys_.scales + position, quantized_keys_.starts + position};
  }

  /// A row for each feature.
  QuantizedBlock values_in(int64_t block) const {
    const int64_t row = block * values.columns;
    return {quantized_values_.words + row * kWeightWords, kWeightWords, quantized_values_.scales + row,
            quantized_values_.starts + row};
  }

  float* normalized_in(int64_t block) const { return normalized_ + block * values.columns * kWeightBlock; }
  float* squares_in(int64_t block) const { return squares_ + block * values.columns; }
  float* norms_in(int64_t block) const { return norms_ + block * kWeightBlock; }

  /// Zeros fill the last block to a whole pair of words.
  Range positions_in(int64_t block) const {
    return {block * block_size, std::min(block_size, round_up(values.rows, 4) - block * block_size)};
  }

  FloatRows keys;
  FloatRows values;
  float* query_factors = nullptr;
  float* key_factors = nullptr;
  bool are_keys_exact = false;  ///< In fp16.
  int64_t block_size = 0;

 private:
  static FloatRows as_rows(const Matrix& matrix, Range positions, int64_t features, Buffer& copy) {
    if (matrix.data != nullptr && is_row_major(matrix))
      return {matrix.data + positions.first * matrix.row_stride, matrix.row_stride, positions.count, features};
    auto* floats = copy.reserve_for<float>(positions.count * features);
    read_rows(matrix, positions, {0, features}, floats, features);
    return {floats, features, positions.count, features};
  }

  static QuantizedBlock room_in(Buffer& buffer, int64_t rows, int64_t stride) {
    auto* words = buffer.reserve_for<Word>(rows * (stride + 2));
    return {words, stride, reinterpret_cast<float*>(words + rows * stride), words + rows * (stride + 1)};
  }

  /// Returns false unless they are all well within the range of floats.
  bool find_mean_squares(const FloatRows& rows, float* out) {
    sums_.assign(rows.columns, 0);
    add_column_squares(rows, 1 / static_cast<double>(rows.rows), sums_.data());
    if (!std::ranges::all_of(sums_, [](double sum) { return sum == 0 || (sum > 1e-24 && sum < 1e24); })) return false;
    std::ranges::transform(sums_, out, [](double sum) { return static_cast<float>(sum); });
    return true;
  }

  bool quantize_keys(const AttentionTile& tile) {
    keys = as_rows(tile.keys, tile.likely, tile.features, key_copy_);
    are_keys_exact = are_fp16_values(Matrix::row_major(keys.data, keys.stride), 1, keys.columns);
    query_factors = factors_.reserve_for<float>(2 * keys.columns);
    key_factors = query_factors + keys.columns;
    if (!find_mean_squares(keys, query_factors)) return false;
    for (int64_t i = 0; i < keys.columns; ++i) {
      query_factors[i] = std::sqrt(query_factors[i]);
      key_factors[i] = query_factors[i] > 0 ? 1 / query_factors[i] : 0;
    }
    quantized_keys_ = room_in(key_words_, keys.rows, round_up(keys.columns, kMaxPanelWidth) / 2);
    const OperandForm& form = micro_kernels().int16.a;
    return form.quantizer.rows({.floats = keys.data, .stride = keys.stride, .rows = keys.rows},
                               form.job(keys.columns, key_factors, true), quantized_keys_);
  }

  bool quantize_values(const AttentionTile& tile) {
    values = as_rows(tile.values, tile.likely, tile.value_features, value_copy_);
    const int64_t features = values.columns;
    const int64_t blocks = ceil_div(values.rows, kWeightBlock);
    block_size = round_up(ceil_div(values.rows, blocks), 4);
    normalized_ = value_floats_.reserve_for<float>(blocks * ((features + 1) * kWeightBlock + features) + features);
    norms_ = normalized_ + blocks * features * kWeightBlock;
    squares_ = norms_ + blocks * kWeightBlock;
    float* shares = squares_ + blocks * features;
    if (!find_mean_squares(values, shares)) return false;
    for (int64_t i = 0; i < features; ++i) shares[i] = shares[i] > 0 ? 1 / shares[i] : 0;
    quantized_values_ = room_in(value_words_, blocks * features, kWeightWords);
    const OperandForm& form = micro_kernels().int16.a;
    for (int64_t block = 0; block * block_size < values.rows; ++block) {
      const int64_t count = std::min(block_size, values.rows - block * block_size);
      float* columns = normalized_in(block);
      transpose(values.data + block * block_size * values.stride, values.stride, count, features, columns,
                kWeightBlock);
      int16_loops().normalize_columns(columns, features, count, shares, norms_in(block), squares_in(block));
      if (!form.quantizer.rows({.floats = columns, .stride = kWeightBlock, .rows = features},
                               form.job(count, nullptr, true), values_in(block)))
        return false;
    }
    return true;
  }

  std::uint64_t id_ = 0;
  bool is_finite_ = false;
  QuantizedBlock quantized_keys_;
  QuantizedBlock quantized_values_;
  float* normalized_ = nullptr;
  float* norms_ = nullptr;
  float* squares_ = nullptr;
  std::vector<double> sums_;
  Buffer key_copy_;
  Buffer value_copy_;
  Buffer factors_;
  Buffer key_words_;
  Buffer value_words_;
  Buffer value_floats_;
};

class Int16Tile {
 public:
  Int16Tile(const AttentionTile& tile, const QuantizedHead& head, bool is_checked)
      : tile_(tile),
        head_(head),
        micro_(micro_kernels()),
        loops_(int16_loops()),
        is_checked_(is_checked),
        width_(micro_.width),
        lanes_(round_up(tile.rows, width_ / 2)),
        features_(tile.value_features),
        live_{tile.live.first - tile.likely.first, tile.live.count},
        blocks_{live_.first / head.block_size, ceil_div(live_.end(), head.block_size) - live_.first / head.block_size} {
    thread_local Buffer scratch;
    const int64_t staged_rows = std::max(2 * kWeightBlock, tile.features);
    const int64_t positions = blocks_.count * head.block_size;
    staged_ = scratch.reserve_for<float>((staged_rows + kBlockWords / 2 + features_ + 2 * blocks_.count + positions) *
                                             width_ +
                                         2 * (features_ + width_));
    panel_ = {reinterpret_cast<Word*>(staged_ + staged_rows * width_), 0, query_scales_, starts_};
    results_ = staged_ + (staged_rows + kBlockWords / 2) * width_;
    weight_sides_ = results_ + features_ * width_;
    scores_ = weight_sides_ + 2 * blocks_.count * width_;
    result_squares_ = scores_ + positions * width_;
  }

  std::optional<float> run() {
    if (!quantize_queries()) return std::nullopt;
    find_scores();
    const std::optional<float> least_top = take_out_tops();
    if (!least_top) return std::nullopt;
    weigh_values();
    for (int64_t i = 0; i < tile_.rows; ++i) {
      // A mask or a bias may hold a NaN.
      if (std::isnan(sums_[i])) return std::nullopt;
      inverse_sums_[i] = 1 / (1 + sums_[i]);
    }
    write_results();
    if (is_checked_) redo_noisy_features();
    return least_top;
  }

 private:
  float* scores_at(int64_t position) const { return scores_ + (position - blocks_.first * head_.block_size) * width_; }
  float* weight_scales_in(int64_t block) const { return weight_sides_ + 2 * (block - blocks_.first) * width_; }
  float* weight_squares_in(int64_t block) const { return weight_scales_in(block) + width_; }

  bool quantize_queries() {
    if (tile_.rows < width_) std::fill_n(staged_, tile_.features * width_, 0.0F);
    read_columns(tile_.query, {0, tile_.rows}, {0, tile_.features}, staged_, width_);
    const OperandForm& form = micro_.int16.b;
    return form.quantizer.panel({staged_, width_}, form.job(tile_.features, head_.query_factors, false), panel_);
  }

  void find_scores() {
    const bool has_addend = tile_.bias.data != nullptr || tile_.mask.data != nullptr;
    float scales[kMaxPanelWidth];
    for (int64_t i = 0; i < width_; ++i) scales[i] = query_scales_[i] * (has_addend ? 1 : tile_.scale);
    std::ranges::fill(tops_.scores, kNoScore);
    OnlineSoftmax addition{.lanes = lanes_, .scale = tile_.scale, .highest_fill = tile_.highest_fill};
    // Whole strips of the micro-kernel, whose scores are still in L1 for the next loop.
    constexpr int64_t kAtOnce = kWeightBlock / (2 * kStripRows) * 2 * kStripRows;
    for (int64_t done = 0; done < live_.count; done += kAtOnce) {
      const int64_t first = live_.first + done;
      const Range positions{tile_.live.first + done, std::min(kAtOnce, live_.count - done)};
      micro_.int16.gemm({.words = round_up(tile_.features, 4) / 2,
                         .rows = positions.count,
                         .columns = lanes_,
                         .a = head_.keys_from(first),
                         .panel = {panel_.words, 0, scales, starts_},
                         .out = scores_at(first),
                         .out_stride = width_});
      if (has_addend) {
        softmax_kernels().mask_panel(
            addition, scores_at(first), positions.count, as_panel(tile_.bias, tile_.rows, positions, width_, staged_),
            as_panel(tile_.mask, tile_.rows, positions, width_, staged_ + kWeightBlock * width_));
      }
      loops_.raise_tops(scores_at(first), first, positions.count, lanes_, tops_);
    }
    std::fill(scores_, scores_at(live_.first), kNoScore);
    std::fill(scores_at(live_.end()), scores_at(head_.positions_in(blocks_.end() - 1).end()), kNoScore);
  }

  /// Checks each query's top score, and takes it out of the panel. Returns a lower bound on the true top scores.
  std::optional<float> take_out_tops() {
    const int rounded_operands =
        (head_.are_keys_exact ? 0 : 1) + (are_fp16_values(tile_.query, 1, tile_.features) ? 0 : 1);
    const float error_per_scales =
        1.01F * kInt16Length * std::sqrt(static_cast<float>(tile_.features)) * std::abs(tile_.scale);
    float least_top = -kNoScore;
    for (int64_t i = 0; i < tile_.rows; ++i) {
      if (!std::isfinite(tops_.scores[i])) return std::nullopt;
      const int64_t position = tops_.positions[i];
      const QuantizedPair pair{.query = tile_.query.data + i * tile_.query.row_stride,
                               .key = head_.keys.data + position * head_.keys.stride,
                               .query_factors = head_.query_factors,
                               .key_factors = head_.key_factors,
                               .query_scale = query_scales_[i],
                               .key_scale = *head_.keys_from(position).scales,
                               .count = tile_.features};
      // fp16 rounds the terms of a score, and then its weight, which is like adding the relative error to the score.
      const float excess =
          is_checked_ ? loops_.excess_noise(pair, kAllowedVariance * static_cast<float>(rounded_operands)) : 0;
      if (!(excess * tile_.scale * tile_.scale <= kAllowedVariance)) return std::nullopt;
      least_top = std::min(least_top, tops_.scores[i] - error_per_scales * pair.query_scale * pair.key_scale);
      scores_at(position)[i] = kNoScore;
    }
    return least_top;
  }

  void weigh_values() {
    for (int64_t block = blocks_.first; block < blocks_.end(); ++block) {
      const Range positions = head_.positions_in(block);
      const QuantizedBlock weights{panel_.words, 0, weight_scales_in(block), starts_};
      loops_.weigh({.scores = scores_at(positions.first),
                    .count = positions.count,
                    .lanes = lanes_,
                    .tops = tops_.scores,
                    .norms = head_.norms_in(block),
                    .largest = micro_.int16.b.largest_activation,
                    .sums = sums_,
                    .squares = weight_squares_in(block),
                    .panel = weights});
      micro_.int16.gemm({.words = positions.count / 2,
                         .rows = features_,
                         .columns = lanes_,
                         .a = head_.values_in(block),
                         .panel = weights,
                         .out = results_,
                         .out_stride = width_,
                         .accumulates = block > blocks_.first});
    }
  }

  const float* top_value_of(int64_t row) const {
    return head_.values.data + tops_.positions[row] * head_.values.stride;
  }

  void write_results() {
    transpose(results_, width_, features_, tile_.rows, tile_.out, tile_.out_stride);
    std::fill_n(result_squares_, features_ + width_, 0.0F);
    for (int64_t i = 0; i < tile_.rows; ++i)
      loops_.finish_row(tile_.out + i * tile_.out_stride, top_value_of(i), inverse_sums_[i], features_,
                        result_squares_);
  }

  void redo_noisy_features() {
    float* noise = result_squares_ + features_ + width_;
    std::fill_n(noise, features_ + width_, 0.0F);
    for (int64_t block = blocks_.first; block < blocks_.end(); ++block) {
      loops_.add_noise({.lanes = lanes_,
                        .inverse_sums = inverse_sums_,
                        .weight_scales = weight_scales_in(block),
                        .weight_squares = weight_squares_in(block),
                        .features = features_,
                        .value_scales = head_.values_in(block).scales,
                        .value_squares = head_.squares_in(block)},
                       noise);
    }
    int64_t noisy[2 * kStripRows];
    int64_t count = 0;
    for (int64_t i = 0; i < features_; ++i) {
      if (!(noise[i] <= kAllowedVariance * result_squares_[i])) noisy[count++] = i;
      if (count == std::ssize(noisy) || (count > 0 && i + 1 == features_)) redo_in_fp32(noisy, std::exchange(count, 0));
    }
  }

  void redo_in_fp32(const int64_t* features, int64_t count) {
    for (int64_t block = blocks_.first; block < blocks_.end(); ++block) {
      const Range positions = head_.positions_in(block);
      float rows[2 * kStripRows][kWeightBlock];
      for (int64_t i = 0; i < count; ++i)
        std::copy_n(head_.normalized_in(block) + features[i] * kWeightBlock, kWeightBlock, rows[i]);
      micro_.fp32.gemm({.words = positions.count,
                        .rows = count,
                        .columns = lanes_,
                        .a = {reinterpret_cast<Word*>(rows), kWeightBlock},
                        .panel = {reinterpret_cast<Word*>(scores_at(positions.first))},
                        .out = results_,
                        .out_stride = width_,
                        .accumulates = block > blocks_.first});
    }
    for (int64_t row = 0; row < tile_.rows; ++row) {
      float* out = tile_.out + row * tile_.out_stride;
      const float* top_value = top_value_of(row);
      const float factor = inverse_sums_[row];
      for (int64_t i = 0; i < count; ++i)
        out[features[i]] = (results_[i * width_ + row] + top_value[features[i]]) * factor;
    }
  }

  const AttentionTile& tile_;
  const QuantizedHead& head_;
  const MicroKernels& micro_;
  Int16Loops loops_;
  bool is_checked_;
  int64_t width_;
  int64_t lanes_;
  int64_t features_;  ///< Of the values.
  Range live_;        ///< In the head's positions.
  Range blocks_;
  float* staged_;  ///< The panel of the queries, and later those of the bias and the mask.
  QuantizedBlock panel_;
  float* results_;
  float* weight_sides_;
  float* scores_;
  float* result_squares_;
  TopScores tops_{};
  float query_scales_[kMaxPanelWidth] = {};
  Word starts_[kMaxPanelWidth] = {};
  float sums_[kMaxPanelWidth] = {};  ///< Without the top's weight.
  float inverse_sums_[kMaxPanelWidth] = {};
};

}  // namespace

std::optional<float> attend_flash_int16(const AttentionTile& tile, bool is_checked) {
  if (tile.live.count <= 0 || tile.live.first < tile.likely.first || tile.live.end() > tile.likely.end())
    return std::nullopt;
  const QuantizedHead* head = QuantizedHead::of(tile);
  return head != nullptr ? Int16Tile(tile, *head, is_checked).run() : std::nullopt;
}

}  // namespace milrun::kernels
