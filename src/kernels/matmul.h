// The matrix multiplication behind linear, matmul, convolution, attention and the recurrent ops.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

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

/// The GEMV methods are for at most four rows on one side, where the time is that of reading the other side once.
enum class MatmulMethod : std::uint8_t {
  kSparse,      ///< One multiply-add for each weight that a sparse constant holds.
  kGemv,        ///< In fp32, decoding the weights as it reads them.
  kGemvAffine,  ///< int4 or int8 weights, read from their file, times activations quantized to int16.
  kGemvInt4,    ///< The same for int4 weights that have a prepacked copy.
  kTernaryLut,  ///< Weights of -s, 0 and +s select from a LUT of the signed sums of int16 activations.
  kGemmInt16,   ///< Both operands are quantized block by block, and multiplied as integers.
  kGemmInt8,
  kGemmExactInt8,  ///< For operands that the program declares as int8, with their own scales.
  kGemmFp32,
};

/// A short name, such as "gemv-int4".
std::string_view to_string(MatmulMethod method);

/// min(max(y, low), high). With a step, that is done to y / step, which is then rounded and multiplied by `scale`.
struct Clamp {
  float low;
  float high;
  float inverse_step = 0;
  float scale = 0;
  float level_of_nan = 0;
};

/// Values that are all `scale` times one of the 256 integers from `lowest` up.
struct Grid {
  float scale = 1;
  float lowest = 0;
};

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
  /// Set if that is all that the epilogue does. A kernel may then clamp its sums in registers, and not call it.
  std::optional<Clamp> clamp;
  std::optional<Grid> grid;  ///< Of A, if it is known to have one.
  /// False for work that is done again in fp32, since the budget for copies has not allowed for one in that type.
  bool may_prepack = true;
  /// What `choose_method` gave for these sizes, layouts, constants and arithmetic. If it is not set, `matmul` chooses.
  std::optional<MatmulMethod> method;
};

/// Looks only at the sizes, the strides and the `stored` constants, which must be loaded. The other pointers may be
/// null. The thread count plays no part, so it cannot change a result.
MatmulMethod choose_method(Arithmetic arithmetic, const Matmul& problem);

/// Every method but kGemv and kGemmFp32 may decline the values that it meets: because one is not finite, or because
/// quantizing them would be less accurate than fp16. That matmul is then done by a more exact method.
void matmul(const Context& context, const Matmul& problem);

}  // namespace milrun::kernels
