#include "tasks/image/reader.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "tasks/image/color.h"
#include "tasks/image/decoders.h"

namespace milrun::tasks {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view signature;  ///< '?' stands for any byte.
  StoredImage (*decode)(std::string_view file, int64_t max_pixels);
};

constexpr Format kFormats[] = {
    {"\x89PNG", decode_png},      {kJpegSignature, decode_jpeg}, {"RIFF????WEBP", decode_webp},
    {"II*\0"sv, decode_tiff},     {"MM\0*"sv, decode_tiff},      {"II+\0"sv, decode_tiff},
    {"MM\0+"sv, decode_tiff},     {"GIF8?a", decode_gif},        {"BM?????????????\0\0\0"sv, decode_bmp},
    {"????ftyphe", decode_heif},  {"????ftypmif", decode_heif},  {"????ftypmsf1", decode_heif},
    {"????ftypavi", decode_heif},
};

const Format* format_of(std::string_view file) {
  const Format* found = std::ranges::find_if(kFormats, [&](const Format& format) {
    return std::ranges::equal(format.signature, file.substr(0, format.signature.size()),
                              [](char expected, char byte) { return expected == '?' || expected == byte; });
  });
  return found == std::end(kFormats) ? nullptr : found;
}

Image turn_upright(Image stored, int orientation) {
  // The source of a tile's column stays in the cache for the next one.
  constexpr int64_t kTile = 32;
  const auto [is_transposed, flips_x, flips_y] = Turn(orientation);
  if (!is_transposed && !flips_x && !flips_y) return stored;
  const int64_t width = is_transposed ? stored.height() : stored.width();
  const int64_t height = is_transposed ? stored.width() : stored.height();
  Image upright(width, height, stored.layout());
  for (int64_t left = 0; left < width; left += kTile) {
    for (int64_t y = 0; y < height; ++y) {
      const int64_t down = flips_y ? height - 1 - y : y;
      for (int64_t x = left; x < std::min(left + kTile, width); ++x) {
        const int64_t across = flips_x ? width - 1 - x : x;
        std::memcpy(upright.pixel(x, y), is_transposed ? stored.pixel(down, across) : stored.pixel(across, down),
                    Image::kPixelBytes);
      }
    }
  }
  return upright;
}

}  // namespace

int orientation_in(std::string_view exif) {
  constexpr std::uint32_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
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
    if (number(at, 2) != kOrientationTag) continue;
    constexpr std::uint32_t kLongType = 4;  // The standard asks for a short, and some cameras write a long.
    const std::uint32_t value = number(at + 8, number(at + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

bool is_image_file(std::string_view file) { return format_of(file) != nullptr; }

Image decode_image(std::string_view file, int64_t max_pixels) {
  const Format* format = format_of(file);
  if (format == nullptr) fail_input("it is not a {} file", kImageFormats);
  return as_displayed(format->decode(file, max_pixels));
}

Image as_displayed(StoredImage stored) {
  convert_to_srgb(stored.image, stored.profile);
  if (stored.image.layout() == Image::Layout::kRgba) flatten_alpha(stored.image);
  return turn_upright(std::move(stored.image), stored.orientation);
}

}  // namespace milrun::tasks
