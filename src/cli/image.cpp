#include "cli/image.h"

#include <algorithm>
#include <cmath>

#include "cli/image_codecs.h"
#include "core/buffer.h"
#include "core/shape.h"
#include "formats/interface.h"
#include "milrun/buffers.h"

namespace milrun::cli {
namespace {

constexpr std::string_view kPngSignature = "\x89PNG";
constexpr std::string_view kJpegSignature = "\xFF\xD8\xFF";

std::uint8_t to_byte(float value) { return value > 0 ? std::lround(std::min(value, 255.0F)) : 0; }

/// From 1 to 8. Viewers take missing or damaged data as 1, upright, and so does this.
std::uint32_t orientation_in(std::string_view exif) {
  constexpr std::uint32_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const auto number = [&](size_t at, size_t bytes) {
    std::uint32_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i) {
      value = value << 8 | static_cast<std::uint8_t>(exif[exif[0] == 'M' ? at + i : at + bytes - 1 - i]);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t entry = 0; entry < number(directory, 2); ++entry) {
    const size_t at = directory + 2 + entry * kEntryBytes;
    if (const std::uint32_t value = number(at + 8, 2); number(at, 2) == kOrientationTag && value >= 1 && value <= 8)
      return value;
  }
  return 1;
}

Image turn_upright(Image stored, std::uint32_t orientation) {
  if (orientation == 1) return stored;
  const bool is_transposed = orientation >= 5;
  const bool flips_x = orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
  const bool flips_y = orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
  Image upright = is_transposed ? Image(stored.height, stored.width) : Image(stored.width, stored.height);
  for (int64_t y = 0; y < upright.height; ++y) {
    for (int64_t x = 0; x < upright.width; ++x) {
      const int64_t across = flips_x ? upright.width - 1 - x : x;
      const int64_t down = flips_y ? upright.height - 1 - y : y;
      std::copy_n(is_transposed ? stored.pixel(down, across) : stored.pixel(across, down), Image::kChannels,
                  upright.pixel(x, y));
    }
  }
  return upright;
}

/// Gives the rows a new length, and makes them columns: doing it twice resizes both ways.
Image resize_rows_and_transpose(const Image& image, int64_t length) {
  const double scale = static_cast<double>(image.width) / static_cast<double>(length);
  const double reach = std::max(scale, 1.0);
  Image result(image.height, length);
  for (int64_t x = 0; x < length; ++x) {
    const double centre = (static_cast<double>(x) + 0.5) * scale - 0.5;
    const int64_t first = std::max<int64_t>(std::llround(std::ceil(centre - reach)), 0);
    std::vector<float> weights;
    float total = 0;
    for (int64_t at = first; at < image.width && static_cast<double>(at) <= centre + reach; ++at) {
      total += weights.emplace_back(1 - std::abs(static_cast<double>(at) - centre) / reach);
    }
    for (int64_t y = 0; y < image.height; ++y) {
      for (int channel = 0; channel < Image::kChannels; ++channel) {
        float sum = 0;
        for (int64_t i = 0; i < std::ssize(weights); ++i) sum += weights[i] * image.pixel(first + i, y)[channel];
        result.pixel(y, x)[channel] = to_byte(sum / total);
      }
    }
  }
  return result;
}

}  // namespace

Image::Image(int64_t width, int64_t height, int64_t max_pixels) : width(width), height(height) {
  if (width < 1 || height < 1 || width > max_pixels / height) {
    fail_input("an image cannot be {}x{}: it must have from 1 to {} pixels", width, height, max_pixels);
  }
  check_allocation(width * height * kChannels);
  bytes.resize(width * height * kChannels);
}

bool is_image_file(std::string_view file) {
  return file.starts_with(kPngSignature) || file.starts_with(kJpegSignature);
}

Image decode_image(std::string_view file, int64_t max_pixels) {
  StoredImage stored = file.starts_with(kPngSignature) ? decode_png(file, max_pixels) : decode_jpeg(file, max_pixels);
  return turn_upright(std::move(stored.image), orientation_in(stored.exif));
}

Image resize(const Image& image, int64_t width, int64_t height) {
  return resize_rows_and_transpose(resize_rows_and_transpose(image, width), height);
}

Tensor to_tensor(const Image& image, ColorLayout color) {
  return from_pixels({PixelFormat::kRgb, image.width, image.height}, image.bytes.data(), image.bytes.size(), color);
}

Image to_image(const Tensor& tensor, ColorLayout color) {
  const std::vector<int64_t>& shape = tensor.shape();
  if (shape.size() != 4 || shape[0] != 1 || shape[1] != formats::channels_of(color)) {
    fail("an image output has the shape {}", to_string(shape));
  }
  Image image(shape[3], shape[2]);
  copy_to_pixels(tensor, color, {PixelFormat::kRgb, image.width, image.height}, image.bytes.data(), image.bytes.size());
  return image;
}

}  // namespace milrun::cli
