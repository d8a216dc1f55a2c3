#pragma once

#include "ops/call.h"

namespace milrun::ops {

/// Whether the op gives gamma * u + beta along that axis, where gamma and beta are constants or left out, and the
/// squares of u sum to at most the axis's size. A layer norm and an RMS norm do.
bool standardizes_along(const Call& call, int axis);

}  // namespace milrun::ops
