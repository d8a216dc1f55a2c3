#pragma once

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// Copies between tensors of one shape that do not overlap. Strides may be anything: permuted, negative, or zero in
/// `from`. Transposes, slices, tiles, joins and fills are all this.
void copy(const Context& context, const TensorRef& from, const TensorRef& to);

}  // namespace milrun::kernels
