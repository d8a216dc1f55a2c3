// The inner loops of the ternary product.
//
// For four depths and one vector of rows, a table holds all 81 signed sums of the activations, in int16. Four weights
// then cost one load and one add. Eight tables fit in L1, so a pass over the weights' lines covers 32 depths, scaled so
// that their magnitudes add up to 32700 and no sum can overflow. Four passes share a scale of the weights; their sums
// are brought to a common step and added in int16 too, and only that total is widened to float.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/matmul/ternary_weights.h"

namespace milrun::kernels {

inline constexpr int64_t kPassDepth = 32;
inline constexpr int64_t kPassTables = kPassDepth / 4;
inline constexpr int64_t kBlockPasses = TernaryWeights::kBlock / kPassDepth;
inline constexpr int64_t kMaxTableRows = 16;
inline constexpr float kLargestSum = 32700;
/// The variance of a result, over TableNoise::noise and a squared scale. Each of a block's four passes is rounded to
/// the block's step, and its activations to a finer one. That adds 9 to 25 twelfths of a squared step.
inline constexpr double kTableNoise = 1 / (double{kLargestSum} * kLargestSum);
/// Keeps the step of an all-zero block above zero.
inline constexpr float kLeastMagnitude = 1e-18F;

/// Some lines of the weights as byte offsets into tables: per pass and line, one for each of the pass's tables.
struct TableOffsets {
  std::uint16_t* offsets = nullptr;
  int64_t pass_stride = 0;
  float* scales = nullptr;  ///< Per block and line.
  int64_t block_stride = 0;
};

/// One block of one vector of rows times some lines.
struct TableProduct {
  const float* activations = nullptr;   ///< [depth, row]
  const float* weight_sizes = nullptr;  ///< Per depth, as Balance::for_activations.
  TableOffsets weights;
  int64_t lines = 0;
  std::int16_t* partial_sums = nullptr;  ///< Scratch, [line, row].
  float* sums = nullptr;                 ///< [line, row], added to.
  /// Per row, added to: numbers in proportion to the power of the result and to that of its rounding noise.
  float* signal = nullptr;
  float* noise = nullptr;
};

struct SumTableKernels {
  int64_t rows = 0;  ///< In a vector; 0 without vector instructions.
  /// Fills `out.offsets` for `lines` lines of `blocks` blocks.
  void (*find_offsets)(const std::array<int, 4>& signs, const std::uint8_t* indices, int64_t lines, int64_t blocks,
                       const TableOffsets& out) = nullptr;
  void (*multiply)(const TableProduct&) = nullptr;
};

SumTableKernels sum_table_kernels();

}  // namespace milrun::kernels
