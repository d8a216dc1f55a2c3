// The ways to work out a product, among which kernels/matmul.cpp chooses.
#pragma once

#include <algorithm>

#include "kernels/matmul.h"

namespace milrun::kernels {

inline constexpr int64_t kMaxThinLines = 4;

/// For at most kMaxThinLines rows or columns: reads the other operand once, as it is stored.
void multiply_thin(const Context& context, const Matmul& given);

/// The part of `multiply_thin` for weights that may be interleaved, with the left operand as lines of floats.
/// Returns false, with the result unspecified, for other weights, or if rounding loses too much.
bool multiply_interleaved(const Context& context, const Matmul& problem, bool is_exchanged, const float* few,
                          int64_t stride);

void multiply_tiled_floats(const Context& context, const Matmul& problem);

/// For a product with one stored operand. Returns false, with the result unspecified, if a value is not finite or too
/// large to round, if rounding loses too much in many channels, or if there are no vector instructions.
bool multiply_tiled_integers(const Context& context, const Matmul& problem);

/// Sum tables, for a stored operand whose palettes are {-s, 0, +s}. Returns false as `multiply_tiled_integers` does,
/// and for any other operand.
bool multiply_ternary(const Context& context, const Matmul& problem);

/// Returns false, with the result unspecified, unless one operand is stored sparse enough for this to pay and the other
/// is finite, so that the zeros do not count.
bool multiply_sparse(const Context& context, const Matmul& given);

/// sums[j] += factors[k] * rows[k][j], for each k in turn.
void add_multiples(const float* factors, const float* const* rows, int64_t depth, int64_t count, float* sums);

/// Sets a tile's sums to its biases.
void start_sums(const Matmul& problem, const Tile& tile, float* sums, int64_t stride);

/// Moves a tile's sums to the result, and finishes it. `is_exchanged` says that `product` came from `exchanged`.
void store_sums(const Matmul& problem, bool is_exchanged, const Tile& tile, const float* sums, int64_t stride);

/// The threads that a product of this many multiplications is worth.
inline int threads_for(const Context& context, int64_t multiplications) {
  constexpr int64_t kPerThread = 100'000;  // About two microseconds.
  return static_cast<int>(std::max<int64_t>(1, std::min<int64_t>(context.threads, multiplications / kPerThread)));
}

/// The same product with rows and columns exchanged, except in `out`, `out_stride` and `finish`.
inline Matmul exchanged(Matmul problem) {
  std::swap(problem.m, problem.n);
  std::swap(problem.a, problem.b);
  std::swap(problem.row_bias, problem.column_bias);
  return problem;
}

}  // namespace milrun::kernels
