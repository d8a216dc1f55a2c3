// An operand of a matmul, in whatever form it is stored, and the functions that read parts of it as floats.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/constant.h"

namespace milrun::kernels {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

/// Works out the rows of a matrix that is not in memory as one, such as the windows of a convolution.
struct RowSource {
  /// As `read_rows`. Any thread may call it.
  virtual void read(Range rows, Range columns, float* out, int64_t stride) const = 0;
  /// Where that part is in memory, with the matrix's `row_stride`; null if it is not.
  virtual const float* find(Range /*rows*/, Range /*columns*/) const { return nullptr; }

  /// For weights: keeps what is derived from this matrix.
  const DerivedCache* cache = nullptr;
  /// Whether so many long runs of a row are zeros that the GEMM should look for them.
  bool has_many_zeros = false;

 protected:
  ~RowSource() = default;
};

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
  /// If set, it gives the elements. `stored` then only says which weights they come from, if any.
  const RowSource* source = nullptr;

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

/// Whether the elements of a row are adjacent. If not, those of a column are.
inline bool is_row_major(const Matrix& matrix) { return matrix.k_stride == 1 && matrix.k_offsets == nullptr; }

/// Whether the elements are those of `stored`, in the order of the strides.
inline bool is_plain_constant(const Matrix& matrix) { return matrix.stored != nullptr && matrix.source == nullptr; }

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

using CacheKey = std::array<int64_t, 8>;

/// One of the caches that `parent` keeps apart by their keys. Each key has `count` of them.
const DerivedCache& cache_for(const DerivedCache& parent, const CacheKey& key, int64_t index = 0, int64_t count = 1);

/// to[j * to_stride + i] = from[i * from_stride + j]
void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to, int64_t to_stride);

}  // namespace milrun::kernels
