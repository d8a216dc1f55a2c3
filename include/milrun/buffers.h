// Tensors from and to memory that is laid out otherwise: strided arrays and pixel buffers. Each function takes the
// size of that memory in bytes, and throws rather than reach beyond it. The memory needs no alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun {

/// An array as MLMultiArray describes it.
struct ArrayLayout {
  DType dtype = DType::kFp32;
  std::vector<std::int64_t> shape;
  /// The stride along each axis, in elements; none is negative. Empty means dense and row-major.
  std::vector<std::int64_t> strides;
};

/// A copy of the array, in its own type.
MILRUN_API Tensor from_array(const ArrayLayout& layout, const void* data, std::size_t size);

/// Converts as `Tensor::to` does. The shapes must be equal. The bytes between the array's elements stay as they are.
MILRUN_API void copy_to_array(const Tensor& tensor, const ArrayLayout& layout, void* data, std::size_t size);

/// The letters give the order of a pixel's bytes in memory.
enum class PixelFormat : std::uint8_t { kBgra, kRgba, kArgb, kRgb, kGray, kGrayFp16 };

/// An image as CVPixelBuffer describes it, with its top row first.
struct PixelLayout {
  PixelFormat format = PixelFormat::kBgra;
  std::int64_t width = 0;
  std::int64_t height = 0;
  std::int64_t bytes_per_row = 0;  ///< 0 means that the rows have no padding.
};

/// The tensor for an image input whose feature has that colour layout. Alpha is dropped, and colour becomes gray by
/// ITU-R BT.601 if the model takes gray.
MILRUN_API Tensor from_pixels(const PixelLayout& layout, const void* data, std::size_t size, ColorLayout color);

/// The inverse, for an image output of the same width and height. Bytes are rounded and clamped, and alpha is 255.
MILRUN_API void copy_to_pixels(const Tensor& image, ColorLayout color, const PixelLayout& layout, void* data,
                               std::size_t size);

}  // namespace milrun
