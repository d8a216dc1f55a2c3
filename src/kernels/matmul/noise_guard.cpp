#include "kernels/matmul/noise_guard.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"
#include "kernels/matmul/exact_operands.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/micro_kernels.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

/// How many times the power of fp16's noise an integer kernel may make. On operands of even size, int16 makes 0.9 times
/// that of rounding the result alone.
constexpr double kAllowedTimes = 6;
/// Rounding to fp16 adds noise of 4.4e-8 of a value's power, on average.
constexpr double kAllowedNoise = kAllowedTimes * 4.4e-8;
/// Positions are sampled, and depths taken, in groups of a vector.
constexpr int64_t kGroup = 16;
/// The variance of rounding to fp16's smallest step, which no result escapes.
constexpr double kLeastNoise = 0x1p-48 / 12;

const float* at_depth(const Matrix& matrix, int64_t k) {
  return matrix.data + (matrix.depth_offsets != nullptr ? matrix.depth_offsets[k] : k * matrix.depth_stride);
}

void read_line(const Matrix& matrix, int64_t line, int64_t depth, float* out) {
  if (matrix.data == nullptr || is_line_major(matrix)) return read_lines(matrix, {line, 1}, {0, depth}, out, depth);
  for (int64_t k = 0; k < depth; ++k) out[k] = at_depth(matrix, k)[line];
}

/// Computes some rows of the result in fp32, or else some columns.
void compute_again(const Context& context, const Product& given, bool are_rows, std::span<const int64_t> lines) {
  const Product product = are_rows ? given : exchanged(given);
  // In pieces, so that the copies of operands and results stay small.
  constexpr int64_t kPiece = 48;
  for (; !lines.empty(); lines = lines.subspan(std::min(kPiece, std::ssize(lines)))) {
    Product piece = product;
    piece.rows = std::min(kPiece, std::ssize(lines));
    const Buffer scratch(piece.rows * (piece.depth + 1 + piece.columns) * sizeof(float));
    auto* values = scratch.as<float>();
    float* biases = values + piece.rows * piece.depth;
    for (int64_t i = 0; i < piece.rows; ++i) {
      read_line(product.left, lines[i], piece.depth, values + i * piece.depth);
      biases[i] = product.row_bias != nullptr ? product.row_bias[lines[i]] : 0;
    }
    piece.left = Matrix::rows(values, piece.depth);
    piece.row_bias = biases;
    piece.out = biases + piece.rows;
    piece.out_stride = piece.columns;
    piece.finish = nullptr;
    multiply({context.threads, Arithmetic::kFp32}, piece);
    for (int64_t i = 0; i < piece.rows; ++i)
      store_sums(given, !are_rows, {lines[i], 1, 0, piece.columns}, piece.out + i * piece.columns, piece.columns);
  }
}

}  // namespace

NoiseGuard::Ledger::Ledger(NoiseGuard& guard, Range positions, Range channels)
    : guard_(guard), positions_(positions), slot_(guard.slots_.data()) {
  if (positions.count == guard.positions_) {
    if (channels.first == 0) slot_->is_used = true;
    slot_->clear(channels);
    return;
  }
  // A thread that keeps its slot keeps the sums in its own cache.
  thread_local size_t place = 0;
  const size_t count = guard.slots_.size() - 1;
  for (place %= count; guard.slots_[1 + place].is_held.exchange(true, std::memory_order_acquire);)
    place = (place + 1) % count;
  slot_ = &guard.slots_[1 + place];
  if (!std::exchange(slot_->is_used, true)) slot_->clear({0, guard.channels_});
}

NoiseGuard::Ledger::~Ledger() {
  if (slot_ != guard_.slots_.data()) slot_->is_held.store(false, std::memory_order_release);
}

void NoiseGuard::Slot::clear(Range channels) const {
  for (double* sums : {allowed, noise}) std::fill_n(sums + channels.first, channels.count, 0.0);
}

void NoiseGuard::Ledger::add_noise(Range channels, const float* scales, double factor) {
  add_column_squares({scales, 0, 1, channels.count}, factor, slot_->noise + channels.first);
}

void NoiseGuard::Ledger::add_results(Range channels, const float* results, int64_t stride, bool has_channel_rows) {
  const int64_t period = guard_.period_;
  const int64_t run = period == kGroup && has_channel_rows ? positions_.end() : kGroup;
  double* allowed = slot_->allowed + channels.first;
  for (int64_t start = positions_.first / period * period; start < positions_.end(); start += std::max(period, run)) {
    const int64_t first = std::max(start, positions_.first) - positions_.first;
    const int64_t count = std::min(start + run, positions_.end()) - positions_.first - first;
    if (count <= 0) continue;
    if (has_channel_rows) {
      add_row_squares({results + first, stride, channels.count, count}, kAllowedNoise, allowed);
    } else {
      add_column_squares({results + first * stride, stride, count, channels.count}, kAllowedNoise, allowed);
    }
  }
}

NoiseGuard::NoiseGuard(const Context& context, const Product& product)
    : context_(context),
      product_(product),
      has_channel_rows_(product.left.stored != nullptr),
      weights_(has_channel_rows_ ? product.left : product.right),
      activations_(has_channel_rows_ ? product.right : product.left),
      channels_(has_channel_rows_ ? product.rows : product.columns),
      positions_(has_channel_rows_ ? product.columns : product.rows),
      slots_(context.threads + 1) {
  // A shallow matmul has less noise in proportion, so a part of its results covers it, and the cost stays below 1%. For
  // fp16 activations the results are all that allows noise.
  const bool is_exact =
      activations_.data == nullptr || are_fp16_values(at_depth(activations_, 0), std::min<int64_t>(positions_, 4));
  period_ = kGroup * std::max<int64_t>(1, (is_exact ? 1 : 2) * kLongBlock / product.depth);
  thread_local Buffer scratch;
  const int64_t stride = round_up(channels_, kGroup);
  auto* sums = scratch.reserve_for<double>(2 * slots_.size() * stride + positions_);
  for (Slot& slot : slots_) {
    slot.allowed = std::exchange(sums, sums + stride);
    slot.noise = std::exchange(sums, sums + stride);
  }
  position_noise_ = sums;
}

void NoiseGuard::add_noise_at_last(const float* scales, double factor) {
  if (!std::exchange(slots_[0].is_used, true)) slots_[0].clear({0, channels_});
  add_column_squares({scales, 0, 1, channels_}, factor, slots_[0].noise);
}

bool NoiseGuard::repair(const Balance& balance, double unit_variance) {
  // This comes first, as fetching the other threads' sums takes a small matmul a tenth of its time.
  if (has_even_activations(balance, unit_variance)) return true;
  const Slot& total = slots_[0];
  if (!total.is_used) total.clear({0, channels_});
  for (const Slot& slot : std::span(slots_).subspan(1)) {
    if (!slot.is_used) continue;
    std::transform(slot.allowed, slot.allowed + channels_, total.allowed, total.allowed, std::plus());
    std::transform(slot.noise, slot.noise + channels_, total.noise, total.noise, std::plus());
  }
  std::vector<int64_t> noisy;
  for (int64_t j = 0; j < channels_; ++j) {
    total.allowed[j] += kLeastNoise * static_cast<double>(positions_);
    if (is_noisy(j)) noisy.push_back(j);
  }
  if (noisy.empty()) return true;
  if (product_.was_noisy != nullptr) *product_.was_noisy = true;
  // Computing a few positions again reads all the weights, which a few channels do not repay.
  if (std::ssize(noisy) > channels_ / 16) repair_loud_positions();
  allow_for_activations(noisy);
  if (std::ssize(noisy) > channels_ / 4) return false;
  compute_again(context_, product_, has_channel_rows_, noisy);
  return true;
}

/// Two positions stand for the others. The noise is that of all, so a huge activation anywhere shows.
bool NoiseGuard::has_even_activations(const Balance& balance, double unit_variance) const {
  const double mean = std::reduce(position_noise_, position_noise_ + positions_) / static_cast<double>(positions_);
  thread_local Buffer scratch;
  auto* x = scratch.reserve_for<float>(product_.depth);
  return std::ranges::all_of(std::array{positions_ / 7, positions_ * 3 / 7}, [&](int64_t position) {
    read_line(activations_, position, product_.depth, x);
    return is_above_noise(x, balance, static_cast<float>(mean * unit_variance));
  });
}

/// In trained transformers, a few tokens have activations that are thousands of times the others'.
void NoiseGuard::repair_loud_positions() {
  constexpr double kLoud = 16;
  std::vector<double> sorted(position_noise_, position_noise_ + positions_);
  const auto most = sorted.begin() + positions_ * 3 / 4;
  std::ranges::nth_element(sorted, most);
  std::vector<int64_t> loud;
  double loud_noise = 0;
  double other_noise = 0;
  for (int64_t i = 0; i < positions_; ++i) {
    const bool is_loud = position_noise_[i] > kLoud * *most;
    if (is_loud) loud.push_back(i);
    (is_loud ? loud_noise : other_noise) += position_noise_[i];
  }
  if (loud_noise <= other_noise) return;
  compute_again(context_, product_, !has_channel_rows_, loud);
  for (double& noise : std::span(slots_[0].noise, channels_)) noise *= other_noise / (loud_noise + other_noise);
}

/// Adds what fp16 would lose by rounding the activations, and drops each channel as soon as that covers its noise.
void NoiseGuard::allow_for_activations(std::vector<int64_t>& channels) {
  // A quarter of the depth is enough for most channels.
  const int64_t chunk = std::min(round_up(ceil_div(product_.depth, 4), kGroup), kLongBlock);
  // Weights that are read across their lines come at a useful rate only for many lines.
  const int64_t window = is_line_major(weights_) ? 1 : 64;
  for (int64_t k = 0;; k += chunk) {
    std::erase_if(channels, [&](int64_t j) { return !is_noisy(j); });
    if (channels.empty() || k >= product_.depth) return;
    const Range depth{k, std::min(chunk, product_.depth - k)};
    double squares[kLongBlock];
    std::fill_n(squares, depth.count, 0.0);
    parallel_ranges(
        context_.threads, depth.count, round_up(ceil_div(kStreamGrain, positions_), kGroup),
        [&](int64_t begin, int64_t end) { measure_fp16_errors({k + begin, end - begin}, squares + begin); });
    if (std::all_of(squares, squares + depth.count, [](double sum) { return sum == 0; })) continue;
    parallel_ranges(context_.threads, std::ssize(channels), 64, [&](int64_t begin, int64_t end) {
      thread_local Buffer scratch;
      auto* values = scratch.reserve_for<float>(window * depth.count);
      Range lines;
      for (const int64_t j : std::span(channels).subspan(begin, end - begin)) {
        if (j >= lines.end()) {
          lines = {j, std::min(window, channels_ - j)};
          read_lines(weights_, lines, depth, values, depth.count);
        }
        slots_[0].allowed[j] += weighted_squares(values + (j - lines.first) * depth.count, squares, depth.count);
      }
    });
  }
}

void NoiseGuard::measure_fp16_errors(Range depth, double* squares) const {
  if (activations_.data == nullptr) return;
  float errors[kLongBlock];
  if (is_line_major(activations_)) {
    for (int64_t i = 0; i < positions_; ++i) {
      find_fp16_errors(activations_.data + i * activations_.line_stride + depth.first, depth.count, errors);
      add_column_squares({errors, 0, 1, depth.count}, kAllowedTimes, squares);
    }
    return;
  }
  for (int64_t k = depth.first; k < depth.end(); ++k) {
    const float* values = at_depth(activations_, k);
    for (int64_t i = 0; i < positions_; i += kLongBlock) {
      const int64_t count = std::min(kLongBlock, positions_ - i);
      find_fp16_errors(values + i, count, errors);
      add_row_squares({errors, 0, 1, count}, kAllowedTimes, squares + (k - depth.first));
    }
  }
}

bool is_above_noise(const float* x, const Balance& balance, float variance) {
  // fp16's noise follows a channel's mean term, in the result and again in the terms. That is three median terms or
  // more.
  constexpr float kMedians = 3;
  const float level = variance / (kMedians * static_cast<float>(kAllowedNoise));
  const float faint = faint_share(x, balance.for_activations.data(), std::ssize(balance.for_activations), level);
  return std::isfinite(variance) && faint <= std::min(0.5F, 0.8F * (1 - balance.most_unused));
}

}  // namespace milrun::kernels
