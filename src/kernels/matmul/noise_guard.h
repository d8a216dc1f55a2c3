// Holds a quantized matmul to fp16's accuracy in each output channel.
//
// Quantization noise follows the size of the operands. The noise of fp16 follows the size of the result, and the errors
// of the activations that it rounds. Mostly the first is the smaller, but not when terms cancel, or when a channel
// ignores a huge activation that sets the scale of its block. So the guard compares the two after each matmul:
//
// 1. If the activations are free of outliers, meaning that fp16 would lose more than the quantization did in most of
//    them, every channel is good. That is the usual case, and `is_above_noise` tests it on a sample.
// 2. Otherwise it uses two sums that the kernel has tallied for each channel: the variance of its noise, and the noise
//    that fp16's rounding of its results would allow. If a few outlier positions make most of the noise, they are
//    computed again in fp32.
// 3. Channels that still have too much are also allowed what fp16 would lose in the activations that they use. Those
//    that remain are computed again in fp32, or the whole matmul is if they are most of all.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "kernels/matmul/equalization.h"
#include "kernels/matmul/quantize.h"
#include "kernels/matrix.h"

namespace milrun::kernels {

/// A channel is a row of the weights, and a position is a row of the activations.
class NoiseGuard {
 public:
  /// Adds one tile to the sums of each channel. While it lives, it holds a slot of sums that no other thread writes.
  class Tally {
   public:
    Tally(NoiseGuard& guard, Range positions, Range channels);
    Tally(const Tally&) = delete;
    Tally& operator=(const Tally&) = delete;
    ~Tally();

    /// Notes noise of variance factor * scales[j]^2, summed over the tile's positions, in each of `channels`.
    void add_noise(Range channels, const float* scales, double factor);
    /// Notes the noise of one block in int16, `times` over. The rounding errors of each operand have a variance of a
    /// twelfth of its squared scale, and meet the other operand.
    void add_block(Range channels, const QuantizedBlock& weights, int64_t positions, const QuantizedBlock& activations,
                   double times = 1);
    /// `results` is a part of the tile before its epilogue, with a row for each channel or else for each position.
    void add_results(Range positions, Range channels, const float* results, int64_t stride, bool has_channel_rows);

   private:
    const NoiseGuard& guard_;
    size_t slot_ = 0;
  };

  /// Does the matmul, and reports to the guard unless that is null. It returns the factor that turns a position's
  /// `position_noise` into the variance of each of its equalized activations, or nothing if it declines the values.
  using Method = FunctionRef<std::optional<double>(NoiseGuard*)>;

  /// Runs `method`, and computes the noisy parts again. Returns false, with the result unspecified, if the method fails
  /// or they are too many.
  static bool run(const Context& context, const Matmul& problem, const Equalization& equalization, Method method);

  /// The matmul for a method to run. Where channels are likely to be computed again it has no epilogue, and the guard
  /// applies that at the end, since an epilogue is slow on single columns. A method need not call this.
  Matmul take_epilogue(Matmul problem);

  /// If not, the method need only give the sum of `position_noise` to `add_unplaced_noise`.
  bool wants_tallies() const { return wants_tallies_; }

  /// For each position, a number in proportion to its share of the noise. The tiles of the first channel set it.
  double* position_noise() const { return allowed(slots_.size()); }

  void add_unplaced_noise(double noise) { unplaced_noise_.fetch_add(noise, std::memory_order_relaxed); }

  /// As Tally::add_noise, for all channels and positions, once the tiles are done.
  void add_total_noise(const float* scales, double factor);

 private:
  struct alignas(64) Slot {
    std::atomic<bool> is_held = false;
    std::uint64_t user = 0;  ///< The guard whose sums it has.
  };

  // The noise that each channel is allowed and the noise that it has, as sums of squares over positions.
  double* allowed(size_t slot) const { return sums_ + 2 * slot * stride_; }
  double* noise(size_t slot) const { return allowed(slot) + stride_; }
  bool is_noisy(int64_t channel) const { return noise(0)[channel] > allowed(0)[channel]; }

  NoiseGuard(const Context& context, const Matmul& problem, const Equalization& equalization, bool wants_tallies);

  static bool run_checked(const Context& context, const Matmul& problem, const Equalization& equalization,
                          Method method);
  bool repair(double unit_variance);
  void clear(size_t slot, Range channels) const;
  void start_totals();
  void run_epilogue() const;
  bool has_even_activations(double unit_variance) const;
  bool repair_outlier_positions();
  void allow_for_activations(std::vector<int64_t>& channels);
  void estimate_fp16_errors(Range k_range, double* squares) const;
  void measure_fp16_errors(Range positions, Range k_range, double* squares) const;

  const Context& context_;
  Matmul problem_;
  const TileCallback* epilogue_ = nullptr;  ///< If it was taken from `problem_`.
  bool wants_epilogue_ = false;
  bool has_repaired_ = false;
  const Equalization& equalization_;
  bool wants_tallies_;
  bool has_channel_rows_;
  Matrix weights_;
  Matrix activations_;
  int64_t channels_;
  int64_t positions_;
  int64_t stride_;
  /// Slot 0 is for tiles that cover all the positions: no two of those have a channel in common, so they can share it.
  /// Then comes one for each thread.
  std::span<Slot> slots_;
  double* sums_;
  std::uint64_t id_;
  alignas(64) std::atomic<double> unplaced_noise_ = 0;
};

/// Whether one position's activations `x` are free of outliers, given that quantizing added noise of `variance` to each
/// after equalization. They are if fp16 would lose more than that in so many of them that every channel must use some.
/// A GEMV has no other check, as one result says little about a channel. `rms` and `most_unused` are the weights'
/// Equalization::for_activations and Equalization::most_unused.
bool is_above_noise(const float* x, std::span<const float> rms, float most_unused, float variance);

}  // namespace milrun::kernels
