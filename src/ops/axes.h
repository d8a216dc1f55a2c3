#pragma once

#include "kernels/reduce.h"
#include "ops/call.h"

namespace milrun::ops {

/// The axes from `first` to the last of a tensor of that rank.
inline kernels::Axes axes_from(int first, int rank) { return (1U << rank) - (1U << first); }

/// The operand 'axes' as a set, or all axes if it was left out.
inline kernels::Axes axes_of(const Call& call, int rank) {
  if (!call.has("axes")) return axes_from(0, rank);
  kernels::Axes axes;
  for (const int32_t axis : call.ints("axes")) axes.set(normalize_axis(axis, rank));
  return axes;
}

}  // namespace milrun::ops
