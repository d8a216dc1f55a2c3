// Holds an integer matmul to fp16's accuracy in each output channel.
//
// The noise of an integer matmul follows the size of its operands. That of fp16 follows the size of the result, and the
// errors of the activations that it rounds. They part when terms cancel, or when a channel ignores a huge activation.
// So the kernels report the variance of their noise and the results that they get, and what is too noisy is computed
// again in fp32.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "kernels/matmul/balance.h"
#include "kernels/matrix.h"

namespace milrun::kernels {

/// A channel is a line of the stored operand, and a position is a line of the other.
class NoiseGuard {
 public:
  /// One thread's hold on the sums of each channel, for a tile.
  class Ledger {
   public:
    Ledger(NoiseGuard& guard, Range positions, Range channels);
    Ledger(const Ledger&) = delete;
    Ledger& operator=(const Ledger&) = delete;
    ~Ledger();

    /// Notes noise of variance factor * scales[j]^2, summed over the tile's positions, in each of `channels`.
    void add_noise(Range channels, const float* scales, double factor);
    /// `results` is the tile before its epilogue, with a row for each channel or else for each position.
    void add_results(Range channels, const float* results, int64_t stride, bool has_channel_rows);

   private:
    const NoiseGuard& guard_;
    Range positions_;
    size_t slot_ = 0;
  };

  /// Does the matmul, and tells the guard of it unless that is null. It returns what one unit of `position_noise`
  /// amounts to as variance in each balanced activation of its position, or nothing if it has failed.
  using Method = FunctionRef<std::optional<double>(NoiseGuard*)>;

  /// Runs `method`, and computes the noisy parts again. Returns false, with the result unspecified, if the method fails
  /// or they are too many.
  static bool run(const Context& context, const Matmul& problem, const Balance& balance, Method method);

  /// If not, the method need only fill `position_noise`.
  bool wants_ledgers() const { return wants_ledgers_; }

  /// For each position, a number in proportion to its share of the noise. The tiles of the first channel set it.
  double* position_noise() const { return allowed(slots_.size()); }

  /// As Ledger::add_noise, for all channels and positions, once the tiles are done.
  void add_noise_at_last(const float* scales, double factor);

 private:
  struct alignas(64) Slot {
    std::atomic<bool> is_held = false;
    std::uint64_t user = 0;  ///< The guard whose sums it has.
  };

  // The noise that each channel is allowed and the noise that it has, as sums of squares over positions.
  double* allowed(size_t slot) const { return sums_ + 2 * slot * stride_; }
  double* noise(size_t slot) const { return allowed(slot) + stride_; }
  bool is_noisy(int64_t channel) const { return noise(0)[channel] > allowed(0)[channel]; }

  NoiseGuard(const Context& context, const Matmul& problem, const Balance& balance, bool wants_ledgers);

  static bool run_checked(const Context& context, const Matmul& problem, const Balance& balance, Method method);
  bool repair(double unit_variance);
  void clear(size_t slot, Range channels) const;
  void start_totals();
  bool has_even_activations(double unit_variance) const;
  bool repair_loud_positions();
  void allow_for_activations(std::vector<int64_t>& channels);
  void measure_fp16_errors(Range positions, Range depth, double* squares) const;

  const Context& context_;
  const Matmul& problem_;
  const Balance& balance_;
  bool wants_ledgers_;
  bool has_channel_rows_;
  Matrix weights_;
  Matrix activations_;
  int64_t channels_;
  int64_t positions_;
  int64_t stride_;
  /// One for each thread, after one that tiles with all the positions share, as no two of them have a channel in
  /// common.
  std::span<Slot> slots_;
  double* sums_;
  std::uint64_t id_;
};

/// Whether fp16 would round so many of one position's balanced activations by more than noise of `variance` that every
/// channel uses some of those. For a single position it is the only check, as one result says little about a channel.
/// `sizes` and `most_unused` are those of the weights' Balance.
bool is_above_noise(const float* x, std::span<const float> sizes, float most_unused, float variance);

}  // namespace milrun::kernels
