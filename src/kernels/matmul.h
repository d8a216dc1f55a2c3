// The matrix multiplication behind linear, matmul, convolution, attention and the recurrent ops.
#pragma once

#include <cstdint>

#include "core/function_ref.h"
#include "kernels/context.h"
#include "kernels/matrix.h"

namespace milrun::kernels {

/// A rectangle of a matmul's result.
struct Tile {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

using TileCallback = FunctionRef<void(const Tile&)>;

/// out[M, N] = A[M, K] * transpose(B[N, K]) + row_bias[M, 1] + column_bias[N]. Either operand may be the weights.
struct Matmul {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix a;
  Matrix b;
  float* out = nullptr;
  int64_t out_stride = 0;
  const float* row_bias = nullptr;     ///< May be null.
  const float* column_bias = nullptr;  ///< May be null.
  /// May be null. Called for each finished tile, while it is still in the cache of the thread that made it. If a tile
  /// is computed again in fp32, it is called again.
  const TileCallback* epilogue = nullptr;
  /// For a caller with many matmuls on similar operands, such as Winograd's 16. One of them reports here whether the
  /// noise guard found far too much quantization noise. If not, the others may skip the guard.
  bool* was_noisy = nullptr;
  bool skips_noise_check = false;
};

/// The method depends on the sizes, the stored form and `context.arithmetic`, and never on the thread count.
void matmul(const Context& context, const Matmul& problem);

}  // namespace milrun::kernels
