#pragma once

#include <array>
#include <optional>

#include "kernels/matmul.h"

namespace milrun::kernels {

/// A matrix of 2-bit indices whose palettes are all one pattern of -1, 0 and 1 times a scale.
struct TernaryWeights {
  /// Each scale covers a multiple of this many weights of a line.
  static constexpr int64_t kBlock = 128;

  std::array<int, 4> signs{};  ///< By index.
  int unit_entry = 0;          ///< An index whose sign is 1, so that its entry is the scale.
  const std::uint8_t* indices = nullptr;
  const Constant* tables = nullptr;
  int64_t lines_per_table = 1;
  int64_t blocks_per_table = 1;
};

/// Null unless the matrix is such a constant, whole. The palettes are read on first use.
const TernaryWeights* ternary_weights_of(const Matrix& matrix, int64_t lines, int64_t depth);

}  // namespace milrun::kernels
