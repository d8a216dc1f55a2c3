// An operand of a matmul, in whatever form it is stored, and the functions that read parts of it as floats.
#pragma once

#include <cstdint>
#include <span>

#include "core/constant.h"

namespace milrun::kernels {

/// A matrix of K columns, where K is the axis that the matmul sums over. One of the two strides must be 1.
struct Matrix {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t k_stride = 1;
  /// If set, the elements are this constant's, from element `first` on, and `data` is not used.
  const Constant* stored = nullptr;
  int64_t first = 0;
  /// If set, it replaces `k_stride`: element k of row i is data[k_offsets[k] + i]. Convolution's im2col uses this.
  const int64_t* k_offsets = nullptr;
  /// If set, the elements are these fp16 values, and `data` is not used.
  const std::uint16_t* fp16 = nullptr;

  /// In memory it is [rows, K], with `stride` between rows.
  static Matrix row_major(const float* data, int64_t stride) { return {.data = data, .row_stride = stride}; }
  static Matrix row_major(const Constant& stored, int64_t first, int64_t stride) {
    return {.row_stride = stride, .stored = &stored, .first = first};
  }
  /// In memory it is [K, rows], with `stride` between columns.
  static Matrix column_major(const float* data, int64_t stride) {
    return {.data = data, .row_stride = 1, .k_stride = stride};
  }
  static Matrix column_major(const Constant& stored, int64_t first, int64_t stride) {
    return {.row_stride = 1, .k_stride = stride, .stored = &stored, .first = first};
  }
};

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

/// Whether the elements of a row are adjacent. If not, those of a column are.
inline bool is_row_major(const Matrix& matrix) { return matrix.k_stride == 1 && matrix.k_offsets == nullptr; }

/// Writes out[i * stride + k], counting from the start of each range.
void read_rows(const Matrix& matrix, Range rows, Range columns, float* out, int64_t stride);

/// Writes out[k * stride + i], counting from the start of each range.
void read_columns(const Matrix& matrix, Range rows, Range columns, float* out, int64_t stride);

/// Null unless the elements are in memory as floats.
const float* floats_of(const Matrix& matrix);

/// Null unless the elements are in memory as fp16.
const std::uint16_t* fp16_of(const Matrix& matrix);

/// The stored bytes of some rows, less any scales or tables; none if they do not lie together.
std::span<const std::byte> stored_bytes_of(const Matrix& matrix, Range rows);

/// The cache for what is worked out from a stored matrix, such as its prepacked copy. `variant` tells apart entries of
/// the same C++ type, such as copies in int8 and in int16.
const DerivedCache& cache_of(const Matrix& matrix, int64_t rows, int64_t k, int64_t variant = 0);

/// to[j * to_stride + i] = from[i * from_stride + j]
void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to, int64_t to_stride);

}  // namespace milrun::kernels
