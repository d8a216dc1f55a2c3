// PNG, through libpng.
#include <png.h>

#include "core/error.h"
#include "tasks/image/decoders.h"

namespace milrun::tasks {
namespace {

/// libpng reports an error by a jump, which runs no destructor. So all that needs one is kept here.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view file)
      : unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage decode(int64_t max_pixels) && {
    if (info_ == nullptr) fail_environment("out of memory");
    if (setjmp(png_jmpbuf(png_)) != 0) fail_input("the PNG image is damaged: {}", cause_);
    png_set_read_fn(png_, this, on_read);
    // Text is compressed, so a small file could inflate gigabytes of it. libpng takes one profile, of up to 8 MB.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf\0iCCP"), 2);
    png_read_info(png_, info_);
    const bool is_fine_gray = png_get_color_type(png_, info_) == PNG_COLOR_TYPE_GRAY &&
                              png_get_bit_depth(png_, info_) == 16 && png_get_valid(png_, info_, PNG_INFO_tRNS) == 0;
    if (!is_fine_gray) {
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_gray_to_rgb(png_);
    }
    png_set_filler(png_, 0xFFFF, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);

    Image& image = stored_.image;
    image = Image(png_get_image_width(png_, info_), png_get_image_height(png_, info_),
                  is_fine_gray ? Image::Layout::kGrayFloat : Image::Layout::kRgba, max_pixels);
    if (png_get_rowbytes(png_, info_) != image.width() * Image::kPixelBytes)
      png_error(png_, "its pixels do not convert to RGBA");
    for (int64_t row = 0; row < passes * image.height(); ++row)
      png_read_row(png_, image.pixel(0, row % image.height()), nullptr);
    png_read_end(png_, info_);
    if (is_fine_gray)
      image.for_each_pixel(
          [](png_bytep pixel) { *reinterpret_cast<float*>(pixel) = to_level(png_get_uint_16(pixel)); });

    png_uint_32 size = 0;
    png_bytep data = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &data) != 0)
      stored_.orientation = orientation_in({reinterpret_cast<const char*>(data), size});
    png_charp name = nullptr;
    if (png_get_iCCP(png_, info_, &name, nullptr, &data, &size) != 0) stored_.profile.assign(data, data + size);
    return std::move(stored_);
  }

 private:
  [[noreturn]] static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->cause_ = message;
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep target, size_t count) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "the file is cut short");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(target), count));
    // libpng would allocate what a chunk claims to hold before it finds the file too short.
    if ((png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0 && png_get_uint_32(target) > unread.size())
      png_error(png, "the file is cut short");
  }

  std::string_view unread_;
  std::string cause_;
  StoredImage stored_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

StoredImage decode_png(std::string_view file, int64_t max_pixels) { return PngDecoder(file).decode(max_pixels); }

}  // namespace milrun::tasks
