// The first page of a TIFF file, through libtiff, which is loaded on first use. Common layouts of samples are unpacked
// here, and the rest go through libtiff's own conversion to RGBA.
#include <tiffio.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <memory>

#include "core/buffer.h"
#include "milrun/memory.h"
#include "tasks/image/color.h"
#include "tasks/image/decoders.h"
#include "tasks/image/system_library.h"

namespace milrun::tasks {
namespace {

using Layout = Image::Layout;

struct LibTiff {
  SystemLibrary library{"libtiff.so.6", "TIFF", "libtiff6"};
  MILRUN_IMPORT(TIFFClientOpenExt);
  MILRUN_IMPORT(TIFFClose);
  MILRUN_IMPORT(TIFFGetFieldDefaulted);
  MILRUN_IMPORT(TIFFIsTiled);
  MILRUN_IMPORT(TIFFOpenOptionsAlloc);
  MILRUN_IMPORT(TIFFOpenOptionsFree);
  MILRUN_IMPORT(TIFFOpenOptionsSetErrorHandlerExtR);
  MILRUN_IMPORT(TIFFOpenOptionsSetMaxSingleMemAlloc);
  MILRUN_IMPORT(TIFFOpenOptionsSetWarningHandlerExtR);
  MILRUN_IMPORT(TIFFReadEncodedStrip);
  MILRUN_IMPORT(TIFFReadEncodedTile);
  MILRUN_IMPORT(TIFFReadRGBAImageOriented);
};

const LibTiff& libtiff() {
  static const LibTiff loaded;
  return loaded;
}

/// A TIFF file in memory, at its first page.
class TiffFile {
 public:
  explicit TiffFile(std::string_view file) : file_(file) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(libtiff().TIFFOpenOptionsAlloc(),
                                                                               libtiff().TIFFOpenOptionsFree);
    libtiff().TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    libtiff().TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, this);
    libtiff().TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), std::min<size_t>(max_memory(), TIFF_TMSIZE_T_MAX));
    const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
    const auto size = [](thandle_t self) -> toff_t { return static_cast<TiffFile*>(self)->file_.size(); };
    tiff_ = libtiff().TIFFClientOpenExt(
        "TIFF", "r", this, on_read, write, on_seek, [](thandle_t) { return 0; }, size, on_map, nullptr, options.get());
    if (tiff_ == nullptr) check(false);
    cause_[0] = '\0';  // It opened, so any errors were about tags that it can do without.
  }
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile() { libtiff().TIFFClose(tiff_); }

  TIFF* get() const { return tiff_; }

  template <class T>
  T field(std::uint32_t tag, T absent = 0) const {
    libtiff().TIFFGetFieldDefaulted(tiff_, tag, &absent);
    return absent;
  }

  template <class Count, class T>
  std::span<const T> list(std::uint32_t tag) const {
    Count count = 0;
    const T* items = nullptr;
    libtiff().TIFFGetFieldDefaulted(tiff_, tag, &count, &items);
    return {items, count};
  }

  /// Also throws if libtiff has reported an error and gone on.
  void check(bool succeeded) const {
    if (succeeded && cause_[0] == '\0') return;
    fail_input("the TIFF image is damaged, cut short or of a rare kind: {}",
               cause_[0] == '\0' ? "it lacks pixels" : cause_);
  }

 private:
  static int on_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format, va_list arguments) {
    auto& cause = static_cast<TiffFile*>(self)->cause_;
    if (cause[0] == '\0') std::vsnprintf(cause, sizeof cause, format, arguments);
    return 1;
  }

  /// libjpeg only warns when it invents pixels.
  static int on_warning(TIFF* tiff, void* self, const char* module, const char* format, va_list arguments) {
    return module != nullptr && std::string_view(module) == "JPEGLib" ? on_error(tiff, self, module, format, arguments)
                                                                      : 1;
  }

  static tmsize_t on_read(thandle_t handle, void* target, tmsize_t count) {
    TiffFile& self = *static_cast<TiffFile*>(handle);
    const size_t copied =
        self.file_.copy(static_cast<char*>(target), count, std::min(self.position_, self.file_.size()));
    self.position_ += copied;
    return static_cast<tmsize_t>(copied);
  }

  /// Unless the file is mapped, libtiff 4.5 refuses some uncompressed tiles.
  static int on_map(thandle_t handle, void** base, toff_t* size) {
    const std::string_view file = static_cast<TiffFile*>(handle)->file_;
    *base = const_cast<char*>(file.data());
    *size = file.size();
    return 1;
  }

  static toff_t on_seek(thandle_t handle, toff_t offset, int origin) {
    TiffFile& self = *static_cast<TiffFile*>(handle);
    return self.position_ = offset + (origin == SEEK_CUR ? self.position_ : origin == SEEK_END ? self.file_.size() : 0);
  }

  std::string_view file_;
  size_t position_ = 0;
  char cause_[256] = {};
  TIFF* tiff_ = nullptr;
};

/// What the samples of a pixel mean.
struct Samples {
  explicit Samples(const TiffFile& tiff)
      : photometric(tiff.field<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK)),
        bits(tiff.field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE)),
        count(tiff.field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL)) {
    const auto extras = tiff.list<std::uint16_t, std::uint16_t>(TIFFTAG_EXTRASAMPLES);
    colors = count - static_cast<int>(extras.size());
    is_premultiplied = !extras.empty() && extras[0] == EXTRASAMPLE_ASSOCALPHA;
    has_alpha = is_premultiplied || (!extras.empty() && extras[0] == EXTRASAMPLE_UNASSALPHA);
  }

  bool is_gray() const { return colors == 1 && photometric <= PHOTOMETRIC_MINISBLACK; }
  bool is_cmyk() const { return colors == 4 && photometric == PHOTOMETRIC_SEPARATED; }
  /// libtiff's own conversion to RGBA would lose the alpha of gray, the low byte of 16 bits, and the inks.
  bool are_plain() const {
    return (bits == 8 || bits == 16) && (is_gray() || is_cmyk() || (colors == 3 && photometric == PHOTOMETRIC_RGB));
  }
  Layout layout() const {
    if (are_plain() && is_cmyk()) return Layout::kCmyk;
    return is_gray() && bits == 16 && !has_alpha ? Layout::kGrayFloat : Layout::kRgba;
  }

  /// A pixel's samples must come in their order.
  void store(int index, float level, std::uint8_t* pixel) const {
    if (index == 0 && photometric == PHOTOMETRIC_MINISWHITE) level = 255 - level;
    if (layout() == Layout::kGrayFloat) {
      *reinterpret_cast<float*>(pixel) = level;
    } else if (index == 0) {
      std::fill_n(pixel, Image::kAlpha, to_byte(level));
      pixel[Image::kAlpha] = 255;
    } else if (index < colors) {
      pixel[index] = to_byte(level);
    } else if (index == colors && has_alpha && !is_cmyk()) {
      pixel[Image::kAlpha] = to_byte(level);
    } else if (index == colors && has_alpha && !is_premultiplied) {
      for (int ink = 0; ink < colors; ++ink) pixel[ink] = to_byte(static_cast<float>(pixel[ink]) * level / 255);
    }
  }

  int photometric;
  int bits;
  int count;
  int colors = 0;
  bool has_alpha = false;
  bool is_premultiplied = false;
};

/// A block is a tile, or a strip of whole rows.
void read_blocks(const TiffFile& tiff, const Samples& samples, int64_t block_width, int64_t block_height,
                 Image& image) {
  const auto read =
      libtiff().TIFFIsTiled(tiff.get()) != 0 ? libtiff().TIFFReadEncodedTile : libtiff().TIFFReadEncodedStrip;
  const int together = tiff.field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : samples.count;
  const int64_t row_bytes = block_width * together * samples.bits / 8;
  const Buffer block(row_bytes * block_height);
  const auto level = [&](int64_t at) -> float {
    return samples.bits == 16 ? to_level(block.as<std::uint16_t>()[at]) : block.as<std::uint8_t>()[at];
  };
  std::uint32_t number = 0;
  for (int first = 0; first < samples.count; first += together) {
    for (int64_t top = 0; top < image.height(); top += block_height) {
      const int64_t rows = std::min(block_height, image.height() - top);
      for (int64_t left = 0; left < image.width(); left += block_width) {
        tiff.check(read(tiff.get(), number++, block.data(), row_bytes * block_height) >= row_bytes * rows);
        for (int64_t y = 0; y < rows; ++y) {
          for (int64_t x = 0; x < std::min(block_width, image.width() - left); ++x) {
            for (int i = 0; i < together; ++i)
              samples.store(first + i, level((y * block_width + x) * together + i), image.pixel(left + x, top + y));
          }
        }
      }
    }
  }
  if (samples.is_premultiplied && !samples.is_cmyk()) unpremultiply(image);
}

void check_is_picture(const TiffFile& tiff, const Samples& samples) {
  if ((tiff.field<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0)
    fail_input("the TIFF file starts with a thumbnail, as a camera's raw file does; export the picture from it");
  const int format = tiff.field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
  if ((format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) || samples.bits > 16)
    fail_input(
        "the TIFF image holds floats, or signed or 32-bit integers, whose range is unknown; give it as an array");
  // After the colours and alpha, an editor may save masks. After gray, the rest are bands of a measurement.
  constexpr int kMostMasks = 8;
  const int most_masks = samples.are_plain() && !samples.is_gray() ? kMostMasks : 0;
  const int alphas = samples.are_plain() && samples.has_alpha ? 1 : 0;
  if (samples.count > samples.colors + alphas + most_masks)
    fail_input("the TIFF image has {} channels, of which {} make its colour; give it as an array", samples.count,
               samples.colors);
}

}  // namespace

StoredImage decode_tiff(std::string_view file, int64_t max_pixels) {
  const TiffFile tiff(file);
  const Samples samples(tiff);
  check_is_picture(tiff, samples);
  const auto length = [&](std::uint32_t tag) -> int64_t { return tiff.field<std::uint32_t>(tag); };
  Image image(length(TIFFTAG_IMAGEWIDTH), length(TIFFTAG_IMAGELENGTH), samples.layout(), max_pixels);
  const bool is_tiled = libtiff().TIFFIsTiled(tiff.get()) != 0;
  const int64_t block_width = is_tiled ? length(TIFFTAG_TILEWIDTH) : image.width();
  const int64_t block_height =
      is_tiled ? length(TIFFTAG_TILELENGTH) : std::min(length(TIFFTAG_ROWSPERSTRIP), image.height());
  // Tiles are decoded whole, even where they reach past the image.
  const auto covered = [](int64_t side, int64_t block) { return block < 1 ? 0 : (side + block - 1) / block * block; };
  check_image_size(covered(image.width(), block_width), is_tiled ? covered(image.height(), block_height) : block_height,
                   max_pixels);
  const int orientation = tiff.field<std::uint16_t>(TIFFTAG_ORIENTATION);
  if (samples.are_plain()) {
    read_blocks(tiff, samples, block_width, block_height, image);
  } else {
    // Asked for the file's own orientation, libtiff leaves the rows as they are. It could only flip them.
    tiff.check(libtiff().TIFFReadRGBAImageOriented(tiff.get(), image.width(), image.height(),
                                                   reinterpret_cast<std::uint32_t*>(image.data()), orientation,
                                                   1) != 0);
  }
  const auto profile = tiff.list<std::uint32_t, char>(TIFFTAG_ICCPROFILE);
  return {.image = std::move(image), .orientation = orientation, .profile = {profile.begin(), profile.end()}};
}

}  // namespace milrun::tasks
