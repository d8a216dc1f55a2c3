#include "tasks/image/encoder.h"

#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <vector>

// clang-format off
#include <jpeglib.h>
// clang-format on

#include "core/buffer.h"
#include "core/error.h"

namespace milrun::tasks {
namespace {

/// libjpeg reports an error by a jump, which runs no destructor. So all that needs one is kept here.
class JpegEncoder {
 public:
  JpegEncoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = [](j_common_ptr jpeg) {
      auto& encoder = *static_cast<JpegEncoder*>(jpeg->client_data);
      jpeg->err->format_message(jpeg, encoder.cause_);
      std::longjmp(encoder.jump_, 1);
    };
  }
  JpegEncoder(const JpegEncoder&) = delete;
  JpegEncoder& operator=(const JpegEncoder&) = delete;
  ~JpegEncoder() {
    // Only this tells where the buffer is, once it has grown.
    if (jpeg_.dest != nullptr) jpeg_.dest->term_destination(&jpeg_);
    jpeg_destroy_compress(&jpeg_);
    std::free(file_);
  }

  std::string encode(const Image& image) && {
    constexpr int kQuality = 90;
    if (setjmp(jump_) != 0) fail_input("cannot make a JPEG image: {}", std::string_view(cause_));
    jpeg_create_compress(&jpeg_);
    jpeg_mem_dest(&jpeg_, &file_, &size_);
    jpeg_.image_width = image.width();
    jpeg_.image_height = image.height();
    jpeg_.input_components = Image::kPixelBytes;
    jpeg_.in_color_space = JCS_EXT_RGBX;
    jpeg_set_defaults(&jpeg_);
    jpeg_set_quality(&jpeg_, kQuality, TRUE);
    // Colours at half the resolution would smear thin lines and small text.
    jpeg_.comp_info[0].h_samp_factor = jpeg_.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&jpeg_, TRUE);
    for (std::int64_t y = 0; y < image.height(); ++y) {
      JSAMPROW row = image.pixel(0, y);
      jpeg_write_scanlines(&jpeg_, &row, 1);
    }
    jpeg_finish_compress(&jpeg_);
    return {reinterpret_cast<const char*>(file_), size_};
  }

 private:
  jpeg_compress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf jump_{};
  char cause_[JMSG_LENGTH_MAX]{};
  unsigned char* file_ = nullptr;
  unsigned long size_ = 0;
};

}  // namespace

std::string encode_png(const std::uint8_t* rgb, std::int64_t width, std::int64_t height) {
  png_image png = {.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(width),
                   .height = static_cast<png_uint_32>(height),
                   .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&png, file.data(), &size, 0, rgb, 0, nullptr) == 0) {
    fail_environment("cannot make a PNG image: {}", std::string_view(png.message));
  }
  file.resize(size);
  return file;
}

void copy_rgb(const Image& image, std::uint8_t* rgb) {
  image.for_each_pixel([&](const std::uint8_t* pixel) { rgb = std::copy_n(pixel, Image::kAlpha, rgb); });
}

std::string encode_png(const Image& image) {
  check_allocation(image.count() * Image::kAlpha);
  std::vector<std::uint8_t> rgb(image.count() * Image::kAlpha);
  copy_rgb(image, rgb.data());
  return encode_png(rgb.data(), image.width(), image.height());
}

std::string encode_jpeg(const Image& image) { return JpegEncoder().encode(image); }

}  // namespace milrun::tasks
