#pragma once

#include <array>

#include "kernels/pool.h"
#include "ops/call.h"

namespace milrun::ops {

/// Depth, height and width. Those that `x` lacks have size 1.
std::array<kernels::PoolAxis, 3> pool_axes(const Call& call);

}  // namespace milrun::ops
