// Images between interleaved pixels, as a CVPixelBuffer has them, and planar tensors.
#include "core/pixel_buffers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/half.h"
#include "core/shape.h"

namespace milrun {
namespace {

/// Where the channels are in a pixel.
struct PixelBytes {
  int size;
  std::array<int, 3> rgb;
};

PixelBytes bytes_of(PixelFormat format) {
  switch (format) {
    case PixelFormat::kBgra:
      return {4, {2, 1, 0}};
    case PixelFormat::kRgba:
      return {4, {0, 1, 2}};
    case PixelFormat::kArgb:
      return {4, {1, 2, 3}};
    case PixelFormat::kRgb:
      return {3, {0, 1, 2}};
    case PixelFormat::kGray:
      return {1, {0, 0, 0}};
    case PixelFormat::kGrayFp16:
      return {2, {0, 0, 0}};
  }
  fail_input("there is no pixel format {}", static_cast<int>(format));
}

bool has_colors(ColorLayout color) { return color == ColorLayout::kRgb || color == ColorLayout::kBgr; }

std::vector<int64_t> tensor_shape(const PixelLayout& layout, ColorLayout color) {
  return {1, has_colors(color) ? 3 : 1, layout.height, layout.width};
}

/// Where the red, green and blue planes start in the tensor.
std::array<int64_t, 3> planes_of(const PixelLayout& layout, ColorLayout color) {
  const int64_t plane = has_colors(color) ? layout.width * layout.height : 0;
  return color == ColorLayout::kBgr ? std::array<int64_t, 3>{2 * plane, plane, 0}
                                    : std::array<int64_t, 3>{0, plane, 2 * plane};
}

/// Calls `visit` with each pixel's offset in the buffer and in a plane.
template <class Visit>
void for_each_pixel(const PixelLayout& layout, const Visit& visit) {
  const int64_t pixel_stride = bytes_of(layout.format).size;
  const int64_t row_stride = layout.bytes_per_row != 0 ? layout.bytes_per_row : layout.width * pixel_stride;
  for (int64_t y = 0; y < layout.height; ++y) {
    for (int64_t x = 0; x < layout.width; ++x) visit(y * row_stride + x * pixel_stride, y * layout.width + x);
  }
}

std::uint8_t luma(int red, int green, int blue) { return (299 * red + 587 * green + 114 * blue + 500) / 1000; }

/// NaN becomes 0.
std::uint8_t rounded_byte(float value) { return value > 0 ? std::lround(std::min(value, 255.0F)) : 0; }

}  // namespace

void check_pixels(const PixelLayout& layout, const void* data, size_t size, ColorLayout color) {
  if (color == ColorLayout::kNone) fail_input("the model does not describe it as an image; pass an array");
  if (layout.format == PixelFormat::kGrayFp16 && has_colors(color)) {
    fail_input("the image has colours, and the buffer is fp16 gray");
  }
  if (std::min(layout.width, layout.height) < 1 || std::max(layout.width, layout.height) > INT32_MAX) {
    fail_input("a pixel buffer cannot be {} by {}", layout.width, layout.height);
  }
  const int64_t row = layout.width * bytes_of(layout.format).size;
  const int64_t row_stride = layout.bytes_per_row != 0 ? layout.bytes_per_row : row;
  if (row_stride < row)
    fail_input("a row of {} pixels takes {} bytes, and bytes_per_row is {}", layout.width, row, row_stride);
  if (data == nullptr) fail_input("the buffer is null");
  if (size < static_cast<size_t>(row) || (size - row) / row_stride < static_cast<size_t>(layout.height - 1)) {
    fail_input("the buffer has {} bytes, too few for {} rows of {}", size, layout.height, row_stride);
  }
}

Tensor from_pixels(const PixelLayout& layout, const void* data, size_t size, ColorLayout color) {
  check_pixels(layout, data, size, color);
  const bool is_fp16 = layout.format == PixelFormat::kGrayFp16;
  Tensor image(is_fp16 ? DType::kFp16 : DType::kUint8, tensor_shape(layout, color));
  const auto* pixels = static_cast<const std::uint8_t*>(data);
  auto* out = static_cast<std::uint8_t*>(image.data());
  const std::array<int, 3> rgb = bytes_of(layout.format).rgb;
  const std::array<int64_t, 3> planes = planes_of(layout, color);
  if (is_fp16) {
    for_each_pixel(layout, [&](int64_t from, int64_t to) { std::memcpy(out + 2 * to, pixels + from, 2); });
  } else if (has_colors(color)) {
    for_each_pixel(layout, [&](int64_t from, int64_t to) {
      for (int channel = 0; channel < 3; ++channel) out[planes[channel] + to] = pixels[from + rgb[channel]];
    });
  } else {
    for_each_pixel(layout, [&](int64_t from, int64_t to) {
      out[to] = luma(pixels[from + rgb[0]], pixels[from + rgb[1]], pixels[from + rgb[2]]);
    });
  }
  return image;
}

void copy_to_pixels(const Tensor& image, ColorLayout color, const PixelLayout& layout, void* data, size_t size) {
  check_pixels(layout, data, size, color);
  if (image.shape() != tensor_shape(layout, color)) {
    fail_input("the image has shape {}, and the buffer holds {}", to_string(image.shape()),
               to_string(tensor_shape(layout, color)));
  }
  const std::vector<float> values = image.to_floats();
  auto* pixels = static_cast<std::uint8_t*>(data);
  const PixelBytes bytes = bytes_of(layout.format);
  const std::array<int64_t, 3> planes = planes_of(layout, color);
  for_each_pixel(layout, [&](int64_t to, int64_t from) {
    const auto channel = [&](int index) { return rounded_byte(values[planes[index] + from]); };
    if (layout.format == PixelFormat::kGrayFp16) {
      const std::uint16_t half = float_to_half(values[from]);
      std::memcpy(pixels + to, &half, sizeof(half));
    } else if (layout.format == PixelFormat::kGray) {
      pixels[to] = luma(channel(0), channel(1), channel(2));
    } else {
      std::fill_n(pixels + to, bytes.size, 255);
      for (int index = 0; index < 3; ++index) pixels[to + bytes.rgb[index]] = channel(index);
    }
  });
}

}  // namespace milrun
