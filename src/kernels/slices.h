// Reductions, softmax and norms all work on slices: the elements that differ only along some axes. This divides a
// tensor of any layout into batches of slices that vectors can walk, and shares the batches among threads.
#pragma once

#include "core/function_ref.h"
#include "core/tensor_ref.h"
#include "kernels/reduce.h"

namespace milrun::kernels {

/// The lanes of the widest vector.
inline constexpr int64_t kMinSlices = 16;
/// The slices that lie side by side in a batch: a few cache lines' worth.
inline constexpr int64_t kMaxSlices = 64;

/// Some successive slices, in a form that suits vectors. Either they are rows (`stride` is 1) at least kMinSlices long,
/// or they are columns (`slice_stride` is 1) and there are from kMinSlices to kMaxSlices of them.
struct SliceBatch {
  int64_t first;  ///< The number of the first slice, in row-major order of the other axes.
  int64_t count;
  int64_t length;
  const Word* in;
  int64_t slice_stride;
  int64_t stride;
  /// One word a slice for a reduction. Otherwise dense rows, or columns with `out_stride` between their elements.
  Word* out;
  int64_t out_stride;

  bool has_rows() const { return stride == 1; }
};

enum class SliceResult : std::uint8_t { kOneValue, kWholeSlice };

/// Calls `kernel`, on several threads, for batches that cover all slices of `x`, and so fills the dense `out`. `x` may
/// have any strides and must not be empty. `cost` is the time of one element, in additions.
void for_each_batch(const Context& context, const TensorRef& x, Axes axes, SliceResult result, int cost, Word* out,
                    FunctionRef<void(const SliceBatch&)> kernel);

}  // namespace milrun::kernels
