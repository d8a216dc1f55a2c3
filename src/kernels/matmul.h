// The matrix product behind linear, matmul, convolution, attention and the recurrent ops.
#pragma once

#include <cstdint>

#include "core/constant.h"
#include "core/function_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// One side of a product: some lines, each as long as the product's depth. One of the two strides must be 1.
struct Matrix {
  const float* data = nullptr;
  int64_t line_stride = 0;
  int64_t depth_stride = 1;
  /// If set, the elements are this constant's, from element `first` on, and `data` is not used.
  const Constant* stored = nullptr;
  int64_t first = 0;
  /// If set, it replaces `depth_stride`: element k of line i is data[depth_offsets[k] + i].
  const int64_t* depth_offsets = nullptr;
  /// If set, the elements are these fp16 values, and `data` is not used.
  const std::uint16_t* halves = nullptr;

  /// The rows of a row-major matrix.
  static Matrix rows(const float* data, int64_t stride) { return {data, stride, 1}; }
  static Matrix rows(const Constant& stored, int64_t first, int64_t stride) {
    return {nullptr, stride, 1, &stored, first};
  }
  /// The columns of a row-major matrix.
  static Matrix columns(const float* data, int64_t stride) { return {data, 1, stride}; }
  static Matrix columns(const Constant& stored, int64_t first, int64_t stride) {
    return {nullptr, 1, stride, &stored, first};
  }
};

/// A part of a product's result.
struct Tile {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

/// out[i][j] = row_bias[i] + column_bias[j] + the dot product of line i of `left` and line j of `right`.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix left;
  Matrix right;
  float* out = nullptr;
  int64_t out_stride = 0;
  const float* row_bias = nullptr;     ///< May be null.
  const float* column_bias = nullptr;  ///< May be null.
  /// May be null. Called for each finished tile, while it is still in the cache of the thread that made it. A part that
  /// is computed again is finished again.
  const FunctionRef<void(const Tile&)>* finish = nullptr;
  /// For a caller with many matmuls on like operands. One of them reports whether the check on the noise of integer
  /// kernels found far too much. If not, the others may go unchecked.
  bool* was_noisy = nullptr;
  bool skips_noise_check = false;
};

/// The method depends on the sizes, the stored form and `context.arithmetic`, and never on the thread count.
void multiply(const Context& context, const Product& product);

/// Lets `multiply` keep a copy of a constant in the layout that suits it, of at most four bytes an element.
void allow_packing(const Constant& constant);
bool may_pack(const Constant& constant);

}  // namespace milrun::kernels
