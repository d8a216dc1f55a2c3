// Pixels, and their way into an image input.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "core/memory.h"
#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun::tasks {

/// Rows of pixels, from the top. A pixel has four bytes in each layout.
class Image {
 public:
  enum class Layout : std::uint8_t {
    kRgba,       ///< The colours are not premultiplied.
    kCmyk,       ///< 0 is no ink.
    kGrayFloat,  ///< One float from 0 to 255, for gray of more than 8 bits.
  };
  static constexpr int kPixelBytes = 4;
  static constexpr int kAlpha = 3;
  static constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;

  Image() = default;
  /// Zeros. It throws if the size is 0, past `max_pixels`, or past the limit on memory.
  Image(std::int64_t width, std::int64_t height, Layout layout = Layout::kRgba, std::int64_t max_pixels = kMaxPixels);

  std::int64_t width() const { return width_; }
  std::int64_t height() const { return height_; }
  std::int64_t count() const { return width_ * height_; }
  std::int64_t size_bytes() const { return count() * kPixelBytes; }
  Layout layout() const { return layout_; }
  /// For a conversion in place.
  void set_layout(Layout layout) { layout_ = layout; }

  std::uint8_t* data() const { return bytes_.get(); }
  float* floats() const { return reinterpret_cast<float*>(data()); }
  std::uint8_t* pixel(std::int64_t x, std::int64_t y) const { return data() + (y * width_ + x) * kPixelBytes; }

  template <class Visit>
  void for_each_pixel(const Visit& visit) const {
    for (std::uint8_t *at = data(), *end = at + size_bytes(); at != end; at += kPixelBytes) visit(at);
  }

 private:
  std::int64_t width_ = 0;
  std::int64_t height_ = 0;
  Layout layout_ = Layout::kRgba;
  MemoryCharge charge_;
  std::unique_ptr<std::uint8_t, void (*)(void*)> bytes_{nullptr, std::free};
};

/// Throws if there would be no pixels, or more than `max_pixels`.
void check_image_size(std::int64_t width, std::int64_t height, std::int64_t max_pixels);

/// Rounds, and clamps to 0 and 255. NaN gives 0.
inline std::uint8_t to_byte(float level) {
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): the level is positive, and lround is a call
  return level > 0 ? static_cast<std::uint8_t>((level < 255 ? level : 255) + 0.5F) : 0;
}

/// From 16 bits to the range of 8.
inline float to_level(std::uint16_t sample) { return static_cast<float>(sample) / 257; }

/// Makes an image of kGrayFloat an opaque one of kRgba.
void round_gray(Image& image);

/// [1, channels, height, width], from 0 to 255. The image is one that `decode_image` or `as_displayed` gave.
Tensor to_tensor(const Image& image, ColorLayout color);

}  // namespace milrun::tasks
