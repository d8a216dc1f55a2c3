// Where the pixels of a resized image lie in the original.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/call.h"

namespace milrun::ops {

enum class Grid : std::uint8_t { kDefault, kStrictAlignCorners, kAlignCorners, kOffsetCorners, kUnalignCorners };

inline Grid grid_of(const Call& call) {
  return static_cast<Grid>(call.choice(
      "sampling_mode", {"DEFAULT", "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "OFFSET_CORNERS", "UNALIGN_CORNERS"}));
}

/// The position of pixel `i` of `count`, from 0 to size - 1. The size is at least 1, and need not be whole.
inline double grid_position(Grid grid, double size, int64_t count, int64_t i) {
  const auto n = static_cast<double>(count);
  const auto index = static_cast<double>(i);
  const double last = size - 1;
  double position = 0;
  if (grid == Grid::kDefault) {
    position = index * size / n;
  } else if (grid == Grid::kOffsetCorners) {
    position = (index + 0.5) * std::max(last, 1.0) / n;
  } else if (grid == Grid::kUnalignCorners) {
    position = (index + 0.5) * size / n - 0.5;
  } else if (count > 1) {
    position = index * last / (n - 1);
  } else if (grid == Grid::kAlignCorners) {
    position = last / 2;
  }
  return std::min(std::max(position, 0.0), last);
}

}  // namespace milrun::ops
