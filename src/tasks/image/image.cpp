#include "tasks/image/image.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <new>
#include <type_traits>
#include <vector>

#include "core/error.h"
#include "milrun/buffers.h"

namespace milrun::tasks {
namespace {

/// The pixels of a row that one new pixel is made of.
struct Filter {
  int64_t first = 0;
  std::vector<float> weights;

  /// A triangle, which is as much wider as the row shrinks.
  void place(int64_t x, int64_t old_length, int64_t length) {
    const double scale = static_cast<double>(old_length) / static_cast<double>(length);
    const double reach = std::max(scale, 1.0);
    const double centre = (static_cast<double>(x) + 0.5) * scale - 0.5;
    first = std::max<int64_t>(std::llround(std::ceil(centre - reach)), 0);
    weights.clear();
    double total = 0;
    for (int64_t at = first; at < old_length && static_cast<double>(at) <= centre + reach; ++at) {
      total += weights.emplace_back(1 - std::abs(static_cast<double>(at) - centre) / reach);
    }
    for (float& weight : weights) weight = static_cast<float>(weight / total);
  }

  template <class Sample>
  void apply(const std::uint8_t* row, std::uint8_t* pixel) const {
    std::array<float, Image::kPixelBytes / sizeof(Sample)> sums{};
    const auto* samples = reinterpret_cast<const Sample*>(row + first * Image::kPixelBytes);
    for (const float weight : weights) {
      for (float& sum : sums) sum += weight * *samples++;
    }
    auto* out = reinterpret_cast<Sample*>(pixel);
    for (const float sum : sums) *out++ = std::is_same_v<Sample, float> ? sum : to_byte(sum);
  }
};

/// Gives the rows a new length, and makes them columns: doing it twice resizes both ways.
Image resize_rows_and_transpose(const Image& image, int64_t length) {
  // A band of rows stays in the cache while the filter passes along it.
  constexpr int64_t kBandRows = 64;
  Image result(image.height(), length, image.layout());
  const auto apply = image.layout() == Image::Layout::kGrayFloat ? &Filter::apply<float> : &Filter::apply<std::uint8_t>;
  Filter filter;
  for (int64_t top = 0; top < image.height(); top += kBandRows) {
    for (int64_t x = 0; x < length; ++x) {
      filter.place(x, image.width(), length);
      for (int64_t y = top; y < std::min(top + kBandRows, image.height()); ++y)
        (filter.*apply)(image.pixel(0, y), result.pixel(y, x));
    }
  }
  return result;
}

}  // namespace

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

Image resize(const Image& image, int64_t width, int64_t height) {
  check_image_size(width, height, Image::kMaxPixels);
  return resize_rows_and_transpose(resize_rows_and_transpose(image, width), height);
}

}  // namespace milrun::tasks
