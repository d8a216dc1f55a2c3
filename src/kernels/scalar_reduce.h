#pragma once

#include "kernels/lines.h"

namespace milrun::kernels {

/// Reduces an element at a time, for what vectors of floats cannot do exactly: integers, empty lines, and positions
/// beyond 2^24. The batch may have any sizes and steps.
void reduce_scalars(Reduction reduction, bool is_float, const LineBatch& batch);

}  // namespace milrun::kernels
