#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/matrix.h"

namespace milrun::kernels {

/// A matrix of 2-bit indices whose palettes are all one pattern of -1, 0 and 1 times a scale.
struct TernaryWeights {
  /// Each scale covers a multiple of this many weights of a line.
  static constexpr int64_t kBlock = 128;

  std::array<int, 4> signs{};  ///< By index.
  int unit_entry = 0;          ///< An index whose sign is 1, so that its entry is the scale.
  const std::uint8_t* indices = nullptr;
  const Constant* tables = nullptr;
  int64_t blocks = 0;  ///< In a line.
  int64_t lines_per_table = 1;
  int64_t blocks_per_table = 1;
  std::vector<float> line_scales;  ///< The root mean square of each line's scales.
};

/// Null unless the matrix is such a constant, whole. The palettes are read on first use.
const TernaryWeights* ternary_weights_of(const Matrix& matrix, int64_t lines, int64_t depth);

/// Writes out[block * stride + line], counting from the start of each range.
void read_scales(const TernaryWeights& weights, Range lines, Range blocks, float* out, int64_t stride);

/// For one row: numbers in proportion to the power of its results and to that of their rounding noise.
struct TableNoise {
  float signal = 0;
  float noise = 0;
};

/// False if huge activations that few weights use have drowned the others, or if one is not finite.
/// `sizes` is Balance::for_activations.
bool are_accurate(std::span<const TableNoise> rows, std::span<const float> sizes);

}  // namespace milrun::kernels
