#include "tasks/image/image.h"

#include <algorithm>
#include <new>

#include "core/error.h"
#include "milrun/buffers.h"

namespace milrun::tasks {

void check_image_size(int64_t width, int64_t height, int64_t max_pixels) {
  if (width < 1 || height < 1 || width > max_pixels / height) {
    fail_input("an image cannot be {}x{}: it must have from 1 to {} pixels", width, height, max_pixels);
  }
}

Image::Image(int64_t width, int64_t height, Layout layout, int64_t max_pixels)
    : width_(width), height_(height), layout_(layout) {
  check_image_size(width, height, max_pixels);
  charge_.add(size_bytes());
  // calloc touches no page, so a short file that claims a large size costs little.
  bytes_.reset(static_cast<std::uint8_t*>(std::calloc(count(), kPixelBytes)));
  if (!bytes_) throw std::bad_alloc();
}

void round_gray(Image& image) {
  image.for_each_pixel([](std::uint8_t* pixel) {
    std::fill_n(pixel, Image::kAlpha, to_byte(*reinterpret_cast<float*>(pixel)));
    pixel[Image::kAlpha] = 255;
  });
  image.set_layout(Image::Layout::kRgba);
}

Tensor to_tensor(const Image& image, ColorLayout color) {
  if (image.layout() == Image::Layout::kRgba)
    return from_pixels({PixelFormat::kRgba, image.width(), image.height()}, image.data(), image.size_bytes(), color);
  if (color == ColorLayout::kGrayFloat)
    return from_array({DType::kFp32, {1, 1, image.height(), image.width()}}, image.data(), image.size_bytes());
  Tensor levels(DType::kUint8, {image.count()});
  std::transform(image.floats(), image.floats() + image.count(), static_cast<std::uint8_t*>(levels.data()), to_byte);
  return from_pixels({PixelFormat::kGray, image.width(), image.height()}, levels.data(), image.count(), color);
}

}  // namespace milrun::tasks
