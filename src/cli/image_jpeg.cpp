#include <csetjmp>
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "cli/image_codecs.h"
#include "core/buffer.h"
#include "core/error.h"

namespace milrun::cli {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr std::string_view kExifPrefix("Exif\0\0", 6);
constexpr int kInks = 4;
/// A scan of a few bytes can pass over the whole image. Encoders write about ten.
constexpr int kMostScans = 500;

/// libjpeg reports an error by a jump, which runs no destructor. So all that needs one is kept here.
class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  StoredImage decode(std::string_view file, int64_t max_pixels) && {
    if (setjmp(jump_) != 0) fail_input("the JPEG image cannot be read: {}", std::string_view(cause_));
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&jpeg_, kExifMarker, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (stored_.exif.empty() && data.starts_with(kExifPrefix)) stored_.exif = data.substr(kExifPrefix.size());
    }
    stored_.image = Image(jpeg_.image_width, jpeg_.image_height, max_pixels);
    // The coefficients of all scans are held until the last has been read.
    if (jpeg_has_multiple_scans(&jpeg_) != 0)
      check_allocation(stored_.image.width * stored_.image.height *
                       (Image::kChannels + jpeg_.num_components * sizeof(JCOEF)));
    const bool has_inks = jpeg_.num_components == kInks;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    inks_.resize(stored_.image.width * kInks);
    for (int64_t y = 0; y < stored_.image.height; ++y) {
      JSAMPROW row = has_inks ? inks_.data() : stored_.image.pixel(0, y);
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (has_inks) convert_inks(y);
    }
    return std::move(stored_);
  }

 private:
  /// CMYK files store the light that each ink lets through.
  void convert_inks(int64_t y) {
    for (int64_t x = 0; x < stored_.image.width; ++x) {
      const std::uint8_t* inks = &inks_[x * kInks];
      for (int channel = 0; channel < Image::kChannels; ++channel) {
        stored_.image.pixel(x, y)[channel] = (inks[channel] * inks[kInks - 1] + 127) / 255;
      }
    }
  }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    auto& decoder = *static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, decoder.cause_);
    std::longjmp(decoder.jump_, 1);
  }

  static void on_progress(j_common_ptr jpeg) {
    auto& decoder = *static_cast<JpegDecoder*>(jpeg->client_data);
    if (decoder.jpeg_.input_scan_number <= kMostScans) return;
    std::snprintf(decoder.cause_, sizeof decoder.cause_, "it is past the limit of %d scans", kMostScans);
    std::longjmp(decoder.jump_, 1);
  }

  /// After these warnings libjpeg would invent pixels.
  static void on_message(j_common_ptr jpeg, int /*level*/) {
    for (const int code : {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC}) {
      if (jpeg->err->msg_code == code) on_error(jpeg);
    }
  }

  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {.progress_monitor = on_progress};
  std::jmp_buf jump_ = {};
  char cause_[JMSG_LENGTH_MAX] = {};
  std::vector<std::uint8_t> inks_;
  StoredImage stored_;
};

}  // namespace

StoredImage decode_jpeg(std::string_view file, int64_t max_pixels) { return JpegDecoder().decode(file, max_pixels); }

}  // namespace milrun::cli
