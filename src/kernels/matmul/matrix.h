// Reads parts of a product's operands as floats.
#pragma once

#include <span>

#include "kernels/matmul.h"

namespace milrun::kernels {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

/// Whether the elements of a line are neighbours. If not, the elements at one depth are.
inline bool is_line_major(const Matrix& matrix) { return matrix.depth_stride == 1 && matrix.depth_offsets == nullptr; }

/// Writes out[i * stride + k], counting from the start of each range.
void read_lines(const Matrix& matrix, Range lines, Range depth, float* out, int64_t stride);

/// Writes out[k * stride + i], counting from the start of each range.
void read_depths(const Matrix& matrix, Range lines, Range depth, float* out, int64_t stride);

/// Null unless the elements are in memory as floats.
const float* floats_of(const Matrix& matrix);

/// Null unless the elements are in memory as fp16.
const std::uint16_t* halves_of(const Matrix& matrix);

/// The stored bytes of some lines, less any scales or tables; none if they do not lie together.
std::span<const std::byte> stored_bytes_of(const Matrix& matrix, Range lines);

/// Where to keep what is worked out from a stored matrix. `variant` tells apart layouts of the same C++ type.
const DerivedCache& cache_of(const Matrix& matrix, int64_t lines, int64_t depth, int64_t variant = 0);

/// to[j * to_stride + i] = from[i * from_stride + j]
void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to, int64_t to_stride);

}  // namespace milrun::kernels
