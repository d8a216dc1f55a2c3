// How the ops that resize images choose their pixels.
#pragma once

#include <cmath>

#include "ops/grid.h"

namespace milrun::ops {

enum class Rounding : std::uint8_t { kNone, kDown, kNearest };

struct Interpolation {
  Grid grid;
  Rounding rounding = Rounding::kNone;

  double position(int64_t input, int64_t output, int64_t i) const {
    const double exact = grid_position(grid, static_cast<double>(input), output, i);
    return rounding == Rounding::kNone ? exact : std::floor(exact + (rounding == Rounding::kNearest ? 0.5 : 0));
  }
};

/// For any of those ops whose channels are first.
Interpolation interpolation_of(const Call& call);

}  // namespace milrun::ops
