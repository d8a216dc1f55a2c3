// LUT GEMM, for 2-bit weights whose palettes are all {-s, 0, +s}. B is the weights, and a channel is a row of them.
//
// Three or four such weights can combine their activations in only 27 or 81 ways. So the kernels build a LUT of all
// those signed sums, in int16, and every channel then uses its weights as an index: one lookup and one add replace
// three or four multiply-adds.
//
// The sums stay in int16 for as long as they can. A pass covers 32 columns, whose activations are scaled so that their
// magnitudes add up to kLargestSum; no signed sum of them can then overflow. Four passes make a block, which has one
// scale of the weights. Each pass's sum is multiplied by its share of the block's magnitude, which brings the four to
// one scale. They are added in int16 too, and only that total is converted to float.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/matmul/noise_guard.h"
#include "kernels/matmul/row_scan.h"
#include "kernels/squares.h"

namespace milrun::kernels {

/// A matrix of 2-bit indices whose palettes are all one pattern of -1, 0 and 1 times a scale.
struct TernaryWeights {
  /// Each scale covers a multiple of this many weights of a channel.
  static constexpr int64_t kBlock = 128;

  std::array<int, 4> signs{};  ///< By index.
  int unit_entry = 0;          ///< An index whose sign is 1, so that its entry is the scale.
  const std::uint8_t* indices = nullptr;
  const Constant* tables = nullptr;
  int64_t blocks = 0;  ///< In a channel.
  int64_t channels_per_table = 1;
  int64_t blocks_per_table = 1;
  std::vector<float> channel_scales;  ///< The root mean square of each channel's scales.
};

inline constexpr int64_t kPassColumns = 32;
inline constexpr int64_t kBlockPasses = TernaryWeights::kBlock / kPassColumns;
inline constexpr float kLargestSum = 32700;
/// The variance of a result, in units of TableNoise::noise times the weights' squared scale. Each of a block's four
/// passes is quantized to the block's scale, and its activations to a finer one. Together that adds 9/12 to 25/12 of
/// the squared scale, which is taken as 1.
inline constexpr double kTableNoise = 1 / (double{kLargestSum} * kLargestSum);
/// Keeps the scale of an all-zero block above zero.
inline constexpr float kLeastMagnitude = 1e-18F;

/// Null unless the matrix is such a constant, whole. The palettes are read on first use.
const TernaryWeights* ternary_weights_of(const Matrix& matrix, int64_t channels, int64_t k_size);

// ternary_scan.cpp
/// Whether each palette in these rows of decoded palettes is a finite multiple of `weights.signs`. Writes the root mean
/// square of each row's scales. It is false on a CPU without vector instructions.
bool follow_signs(const TernaryWeights& weights, const FloatRows& entries, float* typical);
/// As `scan_rows`.
void scan_ternary_rows(const TernaryWeights& weights, Range channels, RowScan& scan);

/// Writes the weights' scales to out[block * stride + channel], counting from the start of each range.
void read_scales(const TernaryWeights& weights, Range channels, Range blocks, float* out, int64_t stride);

/// For one row of activations: numbers in proportion to the power of its results and to that of their quantization
/// noise.
struct TableNoise {
  float signal = 0;
  float noise = 0;
};

/// False if an activation is not finite, or if huge ones that few weights use have taken the precision of the others.
/// These kernels cannot equalize, as the weights would no longer be ternary. `rms` is Equalization::for_activations.
bool are_accurate(std::span<const TableNoise> rows, std::span<const float> rms);

void report_noise(std::span<const TableNoise> rows, const TernaryWeights& weights, NoiseGuard& guard);

// The two kernels. `guard` may be null. Each returns what `are_accurate` says.

/// ternary_memory_luts.cpp, for any CPU with vector instructions.
bool has_memory_luts();
bool gemm_memory_luts(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                      std::span<const float> rms, NoiseGuard* guard);

/// ternary_register_luts.cpp, for AVX-512.
bool has_register_luts();
bool gemm_register_luts(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                        std::span<const float> rms, NoiseGuard* guard);

}  // namespace milrun::kernels
