#include "kernels/matmul/noise_guard.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/micro_kernels.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

/// How many times the power of fp16's noise an integer kernel may make. On operands of uniform size, int16 makes 0.9
/// times that of rounding the result alone.
constexpr double kAllowedTimes = 3;
/// Rounding to fp16 adds noise of 4.4e-8 of a value's power, on average.
constexpr double kAllowedNoise = kAllowedTimes * 4.4e-8;
/// Columns are taken in groups of a vector.
constexpr int64_t kGroup = 16;
/// The variance of rounding to fp16's smallest spacing, 2^-24, which even the smallest result has.
constexpr double kLeastNoise = 0x1p-48 / 12;

const float* column_at(const Matrix& matrix, int64_t k) {
  return matrix.data + (matrix.k_offsets != nullptr ? matrix.k_offsets[k] : k * matrix.k_stride);
}

bool has_floats(const Matrix& activations) { return activations.data != nullptr || activations.source != nullptr; }

/// A part of a row of row-major activations. It may be in a buffer of this thread's, which the next call takes over.
const float* row_of(const Matrix& matrix, int64_t row, Range k_range) {
  if (matrix.source == nullptr) return matrix.data + row * matrix.row_stride + k_range.first;
  thread_local Buffer scratch;
  auto* copy = scratch.reserve_for<float>(k_range.count);
  read_rows(matrix, {row, 1}, k_range, copy, k_range.count);
  return copy;
}

void read_row(const Matrix& matrix, int64_t row, int64_t k_size, float* out) {
  if (matrix.data == nullptr || is_row_major(matrix)) return read_rows(matrix, {row, 1}, {0, k_size}, out, k_size);
  for (int64_t k = 0; k < k_size; ++k) out[k] = column_at(matrix, k)[row];
}

/// Beyond this, picking channels out costs more than doing the whole in fp32.
bool is_too_many(std::span<const int64_t> some, int64_t channels) { return std::ssize(some) > channels * 3 / 4; }

/// The rows of A of another matmul, of which only some are wanted.
struct PickedRows {
  PickedRows(const Matmul& problem, std::span<const int64_t> rows, Buffer& storage)
      : values(storage.reserve_for<float>(rows.size() * (problem.k + 1))), biases(values + rows.size() * problem.k) {
    for (size_t i = 0; i < rows.size(); ++i) {
      read_row(problem.a, rows[i], problem.k, values + i * problem.k);
      biases[i] = problem.row_bias != nullptr ? problem.row_bias[rows[i]] : 0;
    }
  }

  float* values;
  float* biases;
};

/// Computes some rows of the result in fp32, or else some columns.
void compute_again(const Context& context, const Matmul& given, bool are_rows, std::span<const int64_t> all) {
  // In pieces, so that the copies of operands and results stay small.
  const int64_t most =
      std::max<int64_t>(32, (int64_t{1} << 20) / std::max(given.k, are_rows ? given.n : given.m) / 32 * 32);
  for (; !all.empty(); all = all.subspan(std::min(most, std::ssize(all)))) {
    const std::span<const int64_t> picks = all.first(std::min(most, std::ssize(all)));
    Matmul piece = are_rows ? given : swapped(given);
    thread_local Buffer operands;
    thread_local Buffer results;
    const PickedRows picked(piece, picks, operands);
    piece.m = std::ssize(picks);
    piece.a = Matrix::row_major(picked.values, piece.k);
    piece.row_bias = picked.biases;
    if (!are_rows) piece = swapped(piece);
    piece.out = results.reserve_for<float>(piece.m * piece.n);
    piece.out_stride = piece.n;
    const auto put_back = [&](const Tile& tile) {
      for (int64_t i = tile.row; i < tile.row + tile.rows; ++i) {
        float* to = given.out + (are_rows ? picks[i] : i) * given.out_stride;
        const float* from = piece.out + i * piece.n;
        for (int64_t j = tile.column; j < tile.column + tile.columns; ++j) to[are_rows ? j : picks[j]] = from[j];
        if (are_rows && given.epilogue != nullptr) (*given.epilogue)({picks[i], 1, tile.column, tile.columns});
      }
      for (int64_t j = tile.column; !are_rows && given.epilogue != nullptr && j < tile.column + tile.columns; ++j)
        (*given.epilogue)({tile.row, tile.rows, picks[j], 1});
    };
    const TileCallback callback(put_back);
    piece.epilogue = &callback;
    piece.method.reset();
    piece.grid.reset();
    piece.clamp.reset();
    piece.may_prepack = false;
    matmul({context.threads, Arithmetic::kFp32}, piece);
  }
}

}  // namespace

NoiseGuard::Tally::Tally(NoiseGuard& guard, Range positions, Range channels) : guard_(guard) {
  if (positions.count == guard.positions_) {
    if (channels.first == 0) guard.slots_[0].user = guard.id_;
    guard.clear(0, channels);
    return;
  }
  // There is a slot for each thread, so one is free.
  slot_ = 1;
  while (guard.slots_[slot_].is_held.exchange(true, std::memory_order_acquire))
    slot_ = slot_ + 1 < guard.slots_.size() ? slot_ + 1 : 1;
  if (std::exchange(guard.slots_[slot_].user, guard.id_) != guard.id_) guard.clear(slot_, {0, guard.channels_});
}

NoiseGuard::Tally::~Tally() {
  if (slot_ != 0) guard_.slots_[slot_].is_held.store(false, std::memory_order_release);
}

void NoiseGuard::Tally::add_noise(Range channels, const float* scales, double factor) {
  add_column_squares({scales, 0, 1, channels.count}, factor, guard_.noise(slot_) + channels.first);
}

void NoiseGuard::Tally::add_block(Range channels, const QuantizedBlock& weights, int64_t positions,
                                  const QuantizedBlock& activations, double times) {
  add_noise(channels, weights.scales, times / 12 * sum_of_squares(activations.lengths, positions));
  add_noise(channels, weights.lengths, times / 12 * sum_of_squares(activations.scales, positions));
}

void NoiseGuard::Tally::add_results(Range positions, Range channels, const float* results, int64_t stride,
                                    bool has_channel_rows) {
  double* allowed = guard_.allowed(slot_) + channels.first;
  if (has_channel_rows) {
    add_row_squares({results, stride, channels.count, positions.count}, kAllowedNoise, allowed);
  } else {
    add_column_squares({results, stride, positions.count, channels.count}, kAllowedNoise, allowed);
  }
}

bool NoiseGuard::run(const Context& context, const Matmul& problem, const Equalization& equalization, Method method) {
  if (context.arithmetic == Arithmetic::kAsInt8) return method(nullptr).has_value();
  const bool has_channel_rows = problem.a.stored != nullptr;
  if (std::ssize(equalization.integer_channels) > (has_channel_rows ? problem.m : problem.n) / 4) return false;
  if (!run_checked(context, problem, equalization, method)) return false;
  compute_again(context, problem, has_channel_rows, equalization.integer_channels);
  return true;
}

bool NoiseGuard::run_checked(const Context& context, const Matmul& problem, const Equalization& equalization,
                             Method method) {
  using History = Equalization::History;
  const std::atomic_ref history(equalization.history);
  // Only activations with outliers need the noise tallied, so a weight that has never met any runs without tallies.
  // That saves small models about 1.5% of their time. If the guess is wrong the method runs twice, at most once for a
  // weight.
  const History before = history.load(std::memory_order_relaxed);
  for (bool wants_tallies = before != History::kNoOutliers;; wants_tallies = true) {
    NoiseGuard guard(context, problem, equalization, wants_tallies);
    guard.wants_epilogue_ = before == History::kNone || before == History::kRepairs;
    const std::optional<double> unit_variance = method(&guard);
    if (!unit_variance) return false;
    const bool is_even = guard.has_even_activations(*unit_variance);
    if (!is_even && !wants_tallies) continue;
    if (!is_even && !guard.repair(*unit_variance)) return false;
    const History now = guard.has_repaired_ ? History::kRepairs
                        : is_even           ? History::kNoOutliers
                                            : History::kSomeOutliers;
    if (now > before) history.store(now, std::memory_order_relaxed);
    guard.run_epilogue();
    return true;
  }
}

Matmul NoiseGuard::take_epilogue(Matmul problem) {
  if (!wants_epilogue_) return problem;
  epilogue_ = std::exchange(problem_.epilogue, nullptr);
  problem.epilogue = nullptr;
  problem.clamp.reset();
  return problem;
}

void NoiseGuard::run_epilogue() const {
  if (epilogue_ == nullptr) return;
  parallel_ranges(context_.threads, problem_.m, round_up(ceil_div(kStreamGrain, problem_.n), 8),
                  [&](int64_t begin, int64_t end) { (*epilogue_)({begin, end - begin, 0, problem_.n}); });
}

NoiseGuard::NoiseGuard(const Context& context, const Matmul& problem, const Equalization& equalization,
                       bool wants_tallies)
    : context_(context),
      problem_(problem),
      equalization_(equalization),
      wants_tallies_(wants_tallies),
      has_channel_rows_(problem.a.stored != nullptr),
      weights_(has_channel_rows_ ? problem.a : problem.b),
      activations_(has_channel_rows_ ? problem.b : problem.a),
      channels_(has_channel_rows_ ? problem.m : problem.n),
      positions_(has_channel_rows_ ? problem.n : problem.m),
      stride_(round_up(channels_, kGroup)) {
  // These outlive the guard, so that setting one up writes no cache line that another core holds.
  thread_local std::vector<Slot> slots;
  thread_local Buffer sums;
  thread_local std::uint64_t guards = 0;
  if (std::ssize(slots) <= context.threads) slots = std::vector<Slot>(context.threads + 1);
  slots_ = std::span(slots).first(context.threads + 1);
  sums_ = sums.reserve_for<double>(2 * slots_.size() * stride_ + positions_);
  id_ = ++guards;
}

void NoiseGuard::clear(size_t slot, Range channels) const {
  for (double* sums : {allowed(slot), noise(slot)}) std::fill_n(sums + channels.first, channels.count, 0.0);
}

void NoiseGuard::start_totals() {
  if (std::exchange(slots_[0].user, id_) != id_) clear(0, {0, channels_});
}

void NoiseGuard::add_total_noise(const float* scales, double factor) {
  start_totals();
  add_column_squares({scales, 0, 1, channels_}, factor, noise(0));
}

bool NoiseGuard::repair(double unit_variance) {
  start_totals();
  for (size_t slot = 1; slot < slots_.size(); ++slot) {
    if (slots_[slot].user != id_) continue;
    std::transform(allowed(0), allowed(0) + channels_, allowed(slot), allowed(0), std::plus());
    std::transform(noise(0), noise(0) + channels_, noise(slot), noise(0), std::plus());
  }
  // Activations with a large mean repeat the weights' errors at every position, so those do not average out, and can be
  // several times their expected size. What fp16 loses in such activations covers that, unless it loses nothing.
  const double share = are_fp16_values(activations_, positions_, problem_.k) ? 1 / kAllowedTimes : 1;
  std::vector<int64_t> noisy;
  for (int64_t j = 0; j < channels_; ++j) {
    allowed(0)[j] *= share;
    allowed(0)[j] += kLeastNoise * static_cast<double>(positions_);
    if (is_noisy(j)) noisy.push_back(j);
  }
  if (noisy.empty()) return true;
  // Computing a few positions again reads all the weights. That pays only if many channels are noisy, and K is large.
  constexpr int64_t kLeastK = 256;
  const bool had_outliers = std::ssize(noisy) > channels_ / 16 && problem_.k >= kLeastK && repair_outlier_positions();
  if (had_outliers && has_even_activations(unit_variance)) noisy.clear();
  allow_for_activations(noisy);
  if (is_too_many(noisy, channels_)) return false;
  has_repaired_ = !noisy.empty();
  compute_again(context_, problem_, has_channel_rows_, noisy);
  return true;
}

/// Tests two positions for all. They lie in the first half, which this thread has just read, and away from borders and
/// padding. They are held to the mean noise of all positions, so a huge activation anywhere fails the test.
bool NoiseGuard::has_even_activations(double unit_variance) const {
  // A channel with only a few weights depends on just those activations, so the others say nothing about it.
  constexpr float kMostUnused = 0.85F;
  if (equalization_.most_unused > kMostUnused || !has_floats(activations_)) return false;
  const double total =
      wants_tallies_ ? std::reduce(position_noise(), position_noise() + positions_) : unplaced_noise_.load();
  const auto variance = static_cast<float>(total / static_cast<double>(positions_) * unit_variance);
  return std::ranges::all_of(std::array{positions_ / 7, positions_ * 3 / 7}, [&](int64_t position) {
    if (is_row_major(activations_)) {
      return is_above_noise(row_of(activations_, position, {0, problem_.k}), equalization_.for_activations,
                            equalization_.most_unused, variance);
    }
    // Each of these is in a cache line of its own, so a sample has to do.
    constexpr int64_t kMostSamples = 256;
    float x[kMostSamples];
    float rms[kMostSamples];
    size_t count = 0;
    for (int64_t k = 0, stride = ceil_div(problem_.k, kMostSamples) | 1; k < problem_.k; k += stride, ++count) {
      x[count] = column_at(activations_, k)[position];
      rms[count] = equalization_.for_activations[k];
    }
    return is_above_noise(x, {rms, count}, equalization_.most_unused, variance);
  });
}

/// In trained transformers, a few tokens have activations that are thousands of times the others'. If such positions
/// make three quarters of the noise, this computes them again in fp32, takes their noise off, and returns true.
bool NoiseGuard::repair_outlier_positions() {
  constexpr double kOutlierRatio = 8;
  const std::span shares(position_noise(), positions_);
  const double total = std::reduce(shares.begin(), shares.end());
  double rest = total;
  std::vector<int64_t> outliers;
  // The largest outliers raise the mean and so may hide others, hence two turns. Each takes under an eighth of the
  // positions.
  for (int turn = 0; turn < 2; ++turn) {
    const double level = kOutlierRatio * rest / static_cast<double>(positions_);
    rest = 0;
    for (int64_t i = 0; i < positions_; ++i) {
      if (shares[i] > level) outliers.push_back(i);
      shares[i] = shares[i] > level ? 0 : shares[i];
      rest += shares[i];
    }
  }
  if (4 * rest > total) return false;
  compute_again(context_, problem_, !has_channel_rows_, outliers);
  for (double& sum : std::span(noise(0), channels_)) sum *= rest / total;
  return true;
}

/// Adds what fp16 would lose by rounding the activations, and drops each channel as soon as that covers its noise.
void NoiseGuard::allow_for_activations(std::vector<int64_t>& channels) {
  // A quarter of K is enough for most channels.
  const int64_t chunk = std::min(round_up(ceil_div(problem_.k, 4), kGroup), kLongBlock);
  // Column-major weights can be read at a useful rate only for many channels at once.
  const int64_t window = is_row_major(weights_) ? 1 : 64;
  for (int64_t k = 0;; k += chunk) {
    std::erase_if(channels, [&](int64_t j) { return !is_noisy(j); });
    if (channels.empty() || k >= problem_.k) return;
    const Range k_range{k, std::min(chunk, problem_.k - k)};
    double squares[kLongBlock];
    estimate_fp16_errors(k_range, squares);
    if (std::all_of(squares, squares + k_range.count, [](double sum) { return sum == 0; })) continue;
    parallel_ranges(context_.threads, std::ssize(channels), 64, [&](int64_t begin, int64_t end) {
      thread_local Buffer scratch;
      auto* values = scratch.reserve_for<float>(window * k_range.count);
      Range rows;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t j = channels[i];
        if (j >= rows.end()) {
          rows = {j, std::min(window, channels_ - j)};
          read_rows(weights_, rows, k_range, values, k_range.count);
        }
        allowed(0)[j] += weighted_squares(values + (j - rows.first) * k_range.count, squares, k_range.count);
      }
    });
  }
}

/// With many positions, it scales up the smaller of two samples, so that no one outlier can raise the estimate.
void NoiseGuard::estimate_fp16_errors(Range k_range, double* squares) const {
  constexpr int64_t kParts = 4;
  constexpr int64_t kSampled = 128;
  const bool samples = positions_ >= 2 * kSampled && is_row_major(activations_);
  double parts[kParts][kLongBlock];
  // Each thread takes the positions that it has just multiplied.
  parallel_for(
      threads_for(context_, 32 * (samples ? kSampled : positions_) * k_range.count), kParts, [&](int64_t part) {
        std::fill_n(parts[part], k_range.count, 0.0);
        const int64_t first = positions_ * part / kParts;
        if (!samples)
          return measure_fp16_errors({first, positions_ * (part + 1) / kParts - first}, k_range, parts[part]);
        // The odd steps keep the samples off any one column of an image.
        for (int64_t i = part / 2 * kSampled / 2 + part % 2; i < (part / 2 + 1) * kSampled / 2; i += 2)
          measure_fp16_errors({positions_ * i / kSampled + i * i % (positions_ / kSampled), 1}, k_range, parts[part]);
      });
  for (int64_t k = 0; k < k_range.count; ++k) {
    const double even = parts[0][k] + parts[2][k];
    const double odd = parts[1][k] + parts[3][k];
    squares[k] = samples ? std::min(even, odd) * 2 * static_cast<double>(positions_) / kSampled : even + odd;
  }
}

void NoiseGuard::measure_fp16_errors(Range positions, Range k_range, double* squares) const {
  if (!has_floats(activations_)) return;
  float errors[kLongBlock];
  if (is_row_major(activations_)) {
    for (int64_t i = positions.first; i < positions.end(); ++i) {
      find_fp16_errors(row_of(activations_, i, k_range), k_range.count, errors);
      add_column_squares({errors, 0, 1, k_range.count}, kAllowedTimes, squares);
    }
    return;
  }
  for (int64_t k = k_range.first; k < k_range.end(); ++k) {
    const float* values = column_at(activations_, k);
    for (int64_t i = positions.first; i < positions.end(); i += kLongBlock) {
      const int64_t count = std::min(kLongBlock, positions.end() - i);
      find_fp16_errors(values + i, count, errors);
      add_row_squares({errors, 0, 1, count}, kAllowedTimes, squares + (k - k_range.first));
    }
  }
}

bool is_above_noise(const float* x, std::span<const float> rms, float most_unused, float variance) {
  // fp16's noise follows the mean square of a channel's terms, once in the result and again in the terms. For normally
  // distributed terms the mean square is 2.2 times the median square, so that makes about 4.5 medians.
  constexpr float kMedians = 4.5F;
  const float level = variance / (kMedians * static_cast<float>(kAllowedNoise));
  const float low_error = low_error_share(x, rms.data(), std::ssize(rms), level);
  return std::isfinite(variance) && low_error <= std::min(0.5F, 0.8F * (1 - most_unused));
}

}  // namespace milrun::kernels
