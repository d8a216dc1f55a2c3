#include "cli/image.h"

#include <png.h>

#include "core/buffer.h"
#include "core/shape.h"
#include "formats/interface.h"
#include "milrun/buffers.h"
#include "tasks/image/image.h"

namespace milrun::cli {

RgbImage to_image(const Tensor& tensor, ColorLayout color) {
  const std::vector<int64_t>& shape = tensor.shape();
  if (shape.size() != 4 || shape[0] != 1 || shape[1] != formats::channels_of(color)) {
    fail("an image output has the shape {}", to_string(shape));
  }
  RgbImage image{.width = shape[3], .height = shape[2]};
  tasks::check_image_size(image.width, image.height, tasks::Image::kMaxPixels);
  const size_t size = image.width * image.height * formats::channels_of(ColorLayout::kRgb);
  check_allocation(size);
  image.bytes.resize(size);
  copy_to_pixels(tensor, color, {PixelFormat::kRgb, image.width, image.height}, image.bytes.data(), size);
  return image;
}

std::string encode_png(const RgbImage& image) {
  png_image png = {.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(image.width),
                   .height = static_cast<png_uint_32>(image.height),
                   .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&png, file.data(), &size, 0, image.bytes.data(), 0, nullptr) == 0) {
    fail_environment("cannot make a PNG image: {}", std::string_view(png.message));
  }
  file.resize(size);
  return file;
}

}  // namespace milrun::cli
