// The methods among which matmul.cpp chooses, and the helpers that they share. A method that returns false has
// declined the values that it met, and leaves the result unspecified.
#pragma once

#include <algorithm>

#include "kernels/matmul.h"
#include "kernels/matmul/equalization.h"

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

/// sums[j] += the dot product of `x`, quantized to int16, and row j of such weights, which it never decodes to memory.
/// Returns false, with nothing done, if `x` would lose too much.
bool add_affine_dots(const float* x, const Matrix& weights, const Equalization& equalization, Range rows,
                     int64_t k_size, float* sums);

// gemv_int4.cpp
/// The size of the Prepack::kInt4Gemv copy, or 0 if these weights or this CPU can have none.
int64_t gemv_int4_bytes(const Constant& weights);
/// Whether the weights are the whole of a constant that may have the Prepack::kInt4Gemv copy.
bool suits_gemv_int4(const Matrix& weights, int64_t n, int64_t k);
/// Declines activations that are not finite, or that would lose too much in int16.
bool gemv_int4(const Context& context, const Gemv& gemv);

// gemm.cpp
void gemm_fp32(const Context& context, const Matmul& problem);
/// For one stored operand. It works in int8 for Arithmetic::kAsInt8 if the CPU gains from that, and else in int16. It
/// declines values that are not finite or too large to quantize, and those that would leave many channels too noisy.
bool gemm_quantized(const Context& context, const Matmul& problem);

/// For operands that are integers already. `shift` makes the activations int8.
struct KnownScales {
  float of_activations;
  float shift;
  const float* of_weights;  ///< For each row of B.
  bool has_words;           ///< Whether each element of A is a word of four shifted integers.
};
void gemm_int8_by_scales(const Context& context, const Matmul& problem, const KnownScales& scales);

// exact_int8.cpp
/// Whether A has a grid, B is prepacked int8 weights with one scale to a row and no offset, and the CPU multiplies
/// whole bytes.
bool suits_exact_int8(const Matmul& problem);
/// `levels`, if given, stands for A. Each of its elements is a word of four bytes, which are the low bytes of the
/// values divided by the grid's scale, plus `level_shift`.
void gemm_exact_int8(const Context& context, const Matmul& given, const RowSource* levels = nullptr);
float level_shift(const Grid& grid);
/// The scale of each row of such weights.
const float* int8_scales(const Matmul& problem);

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

// exact_operands.cpp
/// Whether all activations are whole or have four significant bits at most, as in one-hot rows, counts and masks; or
/// the weights are such, and the activations are fp16 values. One operand is stored.
bool has_exact_terms(const Matmul& problem);

/// Whether all elements are fp16 values, and some are not zero.
bool are_fp16_values(const Matrix& matrix, int64_t rows, int64_t k_size);

bool has_negative(const Constant& weights);

// Helpers.

/// sums[j] += factors[k] * rows[k][j], for each k in turn.
void add_multiples(const float* factors, const float* const* rows, int64_t k_size, int64_t count, float* sums);

/// Sets a tile's sums to its biases.
void start_sums(const Matmul& problem, const Tile& tile, float* sums, int64_t stride);

/// Moves a tile's sums to the result, and calls the epilogue. `is_swapped` says that `problem` came from `swapped`.
void store_sums(const Matmul& problem, bool is_swapped, const Tile& tile, const float* sums, int64_t stride);

/// The threads that a matmul of this many multiplications is worth.
inline int threads_for(const Context& context, int64_t multiplications) {
  constexpr int64_t kPerThread = 100'000;  // About two microseconds.
  return static_cast<int>(std::max<int64_t>(1, std::min<int64_t>(context.threads, multiplications / kPerThread)));
}

/// The same matmul with A and B swapped, which gives the transposed result. `out`, `out_stride` and `epilogue` still
/// refer to the original one.
inline Matmul swapped(Matmul problem) {
  std::swap(problem.m, problem.n);
  std::swap(problem.a, problem.b);
  std::swap(problem.row_bias, problem.column_bias);
  return problem;
}

}  // namespace milrun::kernels
