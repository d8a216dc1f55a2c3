// Reductions, softmax and norms all work on lines: the elements that differ only along some axes.
#pragma once

#include "core/function_ref.h"
#include "core/tensor_ref.h"
#include "kernels/reduce.h"

namespace milrun::kernels {

/// The lanes of the widest vector.
inline constexpr int64_t kMinLines = 16;
/// The lines that lie side by side in a batch: a few cache lines' worth.
inline constexpr int64_t kMaxLines = 64;

/// Some successive lines, in a form that suits vectors. Either they are rows (`step` is 1) at least kMinLines long,
/// or they are columns (`line_step` is 1) and there are from kMinLines to kMaxLines of them.
struct LineBatch {
  int64_t first;  ///< The number of the first line, in row-major order of the other axes.
  int64_t count;
  int64_t length;
  const Word* in;
  int64_t line_step;
  int64_t step;
  /// One word a line for a reduction. Otherwise dense rows, or columns with `out_step` between their elements.
  Word* out;
  int64_t out_step;

  bool has_rows() const { return step == 1; }
};

enum class LineResult : std::uint8_t { kOneValue, kWholeLine };

/// Calls `kernel`, on several threads, for batches that cover all lines of `x`, and so fills the dense `out`. `x` may
/// have any strides and must not be empty. `cost` is the time of one element, in additions.
void for_each_batch(const Context& context, const TensorRef& x, Axes axes, LineResult result, int cost, Word* out,
                    FunctionRef<void(const LineBatch&)> kernel);

}  // namespace milrun::kernels
