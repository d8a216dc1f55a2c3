#pragma once

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// Copies between tensors of one shape that do not overlap. Strides may be anything: permuted, negative, or zero in
/// `from`. Transposes, slices, tiles, joins and fills are all this.
void copy(const Context& context, const TensorRef& from, const TensorRef& to);

/// Copies `count` floats of each of some rows, on this thread. It is quick to start.
void copy_rows(const float* from, int64_t from_stride, int64_t rows, int64_t count, float* to, int64_t to_stride);

}  // namespace milrun::kernels
