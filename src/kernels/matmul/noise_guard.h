// Holds an integer matmul to fp16's accuracy in each output channel.
//
// The noise of an integer matmul follows the size of its operands. That of fp16 follows the size of the result, and the
// errors of the activations that it rounds. They part when terms cancel, or when a channel ignores a huge activation.
// So the kernels report the variance of their noise and the results that they get, and what is too noisy is computed
// again in fp32.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "kernels/matmul/balance.h"
#include "kernels/matmul/matrix.h"

namespace milrun::kernels {

inline bool needs_noise_check(const Context& context, const Product& product) {
  return context.arithmetic != Arithmetic::kAsInt8 && !product.skips_noise_check;
}

/// A channel is a line of the stored operand, and a position is a line of the other.
class NoiseGuard {
  struct Slot;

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
    Slot* slot_;
  };

  NoiseGuard(const Context& context, const Product& product);

  /// For each position, a number in proportion to its share of the noise. The tiles of the first channel set it.
  double* position_noise() const { return position_noise_; }

  /// As Ledger::add_noise, for all channels and positions, once the tiles are done.
  void add_noise_at_last(const float* scales, double factor);

  /// Computes the noisy parts again. Returns false, with the result unspecified, if they are too many.
  /// `unit_variance` is what one unit of `position_noise` amounts to in each balanced activation of its position.
  bool repair(const Balance& balance, double unit_variance);

 private:
  /// The noise that each channel is allowed and the noise that it has, as sums of squares over positions.
  struct alignas(64) Slot {
    void clear(Range channels) const;

    std::atomic<bool> is_held = false;
    bool is_used = false;
    double* allowed = nullptr;
    double* noise = nullptr;
  };

  bool is_noisy(int64_t channel) const { return slots_[0].noise[channel] > slots_[0].allowed[channel]; }
  bool has_even_activations(const Balance& balance, double unit_variance) const;
  void repair_loud_positions();
  void allow_for_activations(std::vector<int64_t>& channels);
  void measure_fp16_errors(Range depth, double* squares) const;

  const Context& context_;
  const Product& product_;
  bool has_channel_rows_;
  Matrix weights_;
  Matrix activations_;
  int64_t channels_;
  int64_t positions_;
  int64_t period_;  ///< The results of the first 16 positions of every so many are measured.
  /// One for each thread, after one that tiles with all the positions share, as no two of them have a channel in
  /// common.
  std::vector<Slot> slots_;
  double* position_noise_;
};

/// Whether fp16 would round so many of one position's balanced activations by more than noise of `variance` that every
/// channel uses some of those. For a single position it is the only check, as one result says little about a channel.
bool is_above_noise(const float* x, const Balance& balance, float variance);

}  // namespace milrun::kernels
