// The methods among which kernels/matmul.cpp chooses, and the helpers that they share. A method that returns false has
// declined the values that it met, and leaves the result unspecified.
#pragma once

#include <algorithm>

#include "kernels/matmul.h"

namespace milrun::kernels {

inline constexpr int64_t kMaxGemvRows = 4;

/// A matmul with at most kMaxGemvRows rows or columns, turned so that A is the short side.
struct Gemv {
  explicit Gemv(const Matmul& given);
  static bool swaps(const Matmul& given) { return given.n < given.m; }

  bool is_swapped;
  Matmul problem;
  /// The rows of A as floats. They may be in a buffer of this thread's, which its next Gemv takes over.
  const float* x = nullptr;
  int64_t x_stride = 0;
};

// gemv.cpp
void gemv_fp32(const Context& context, const Gemv& gemv);
/// For weights that `suits_gemv_affine`. Rows of A that would lose too much in int16 are multiplied in fp32.
void gemv_affine(const Context& context, const Gemv& gemv);

// gemv_affine.cpp
/// Whether the weights are 4-bit or 8-bit affine ones, with 64 bytes or more to a row and whole words to a scale.
bool suits_gemv_affine(const Matrix& weights, int64_t k);

// gemv_int4.cpp
/// Whether the weights are the whole of a constant that may have the Prepack::kInt4Gemv copy.
bool suits_gemv_int4(const Matrix& weights, int64_t n, int64_t k);
/// Declines activations that are not finite, or that would lose too much in int16.
bool gemv_int4(const Context& context, const Gemv& gemv);

// gemm.cpp
void gemm_fp32(const Context& context, const Matmul& problem);
/// For one stored operand. It works in int8 for Arithmetic::kAsInt8 if the CPU gains from that, and else in int16. It
/// declines values that are not finite or too large to quantize, and those that would leave many channels too noisy.
bool gemm_quantized(const Context& context, const Matmul& problem);

// ternary.cpp
/// Whether B is a whole constant whose palettes are all {-s, 0, +s}, with enough rows to pay for building the LUTs.
bool suits_ternary_lut(const Matmul& problem);
/// Declines as `gemm_quantized` does.
bool gemm_ternary_lut(const Context& context, const Matmul& problem);

// sparse.cpp
/// Whether one operand is stored sparse, with so few weights that visiting only those is quicker.
bool suits_sparse(const Matmul& problem);
/// Declines activations that are not finite, since their products with the missing zeros would be NaN.
bool matmul_sparse(const Context& context, const Matmul& given);

/// sums[j] += factors[k] * rows[k][j], for each k in turn.
void add_multiples(const float* factors, const float* const* rows, int64_t depth, int64_t count, float* sums);

/// Sets a tile's sums to its biases.
void start_sums(const Matmul& problem, const Tile& tile, float* sums, int64_t stride);

/// Moves a tile's sums to the result, and finishes it. `is_swapped` says that `product` came from `swapped`.
void store_sums(const Matmul& problem, bool is_swapped, const Tile& tile, const float* sums, int64_t stride);

/// The threads that a product of this many multiplications is worth.
inline int threads_for(const Context& context, int64_t multiplications) {
  constexpr int64_t kPerThread = 100'000;  // About two microseconds.
  return static_cast<int>(std::max<int64_t>(1, std::min<int64_t>(context.threads, multiplications / kPerThread)));
}

/// The same product with rows and columns swapped, except in `out`, `out_stride` and `finish`.
inline Matmul swapped(Matmul problem) {
  std::swap(problem.m, problem.n);
  std::swap(problem.a, problem.b);
  std::swap(problem.row_bias, problem.column_bias);
  return problem;
}

}  // namespace milrun::kernels
