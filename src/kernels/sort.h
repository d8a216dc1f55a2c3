#pragma once

#include <cstdint>

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// Finds the first `count` elements in sorted order along an axis of the dense `x`, whose size must fit int32. Equal
/// elements keep their order, and NaN is the largest. Either result may be null.
void sort_along(const Context& context, const TensorRef& x, int axis, int64_t count, bool ascending, Word* values,
                int32_t* indices);

}  // namespace milrun::kernels
