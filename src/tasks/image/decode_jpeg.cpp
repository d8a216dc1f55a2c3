// JPEG, through libjpeg, with its EXIF data and ICC profile.
#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/buffer.h"
#include "core/error.h"
#include "tasks/image/decoders.h"

namespace milrun::tasks {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kProfileMarker = JPEG_APP0 + 2;
constexpr std::string_view kProfilePrefix("ICC_PROFILE\0", 12);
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
    for (const int marker : {kExifMarker, kProfileMarker}) jpeg_set_marker_processor(&jpeg_, marker, on_marker);
    jpeg_read_header(&jpeg_, TRUE);
    stored_.orientation = orientation_in(exif_);
    for (const std::string_view part : profile_parts_) stored_.profile += part;
    const bool has_inks = jpeg_.num_components == kInks;
    Image& image = stored_.image;
    image = Image(jpeg_.image_width, jpeg_.image_height, has_inks ? Image::Layout::kCmyk : Image::Layout::kRgba,
                  max_pixels);
    // The coefficients of all scans are held until the last has been read.
    if (jpeg_has_multiple_scans(&jpeg_) != 0) check_allocation(image.count() * jpeg_.num_components * sizeof(JCOEF));
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGBA;
    jpeg_start_decompress(&jpeg_);
    for (int64_t y = 0; y < image.height(); ++y) {
      JSAMPROW row = image.pixel(0, y);
      jpeg_read_scanlines(&jpeg_, &row, 1);
      // CMYK files store the light that each ink lets through.
      if (has_inks) std::transform(row, row + image.width() * kInks, row, [](int light) { return 255 - light; });
    }
    return std::move(stored_);
  }

 private:
  /// In the place of jpeg_save_markers, whose time grows with the square of their number.
  static boolean on_marker(j_decompress_ptr jpeg) {
    auto& decoder = *static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg_source_mgr& source = *jpeg->src;
    const JOCTET* start = source.next_input_byte;
    const size_t length = std::max(source.bytes_in_buffer < 2 ? 0 : start[0] << 8 | start[1], 2);
    if (length > source.bytes_in_buffer) ERREXIT(jpeg, JERR_INPUT_EOF);
    source.next_input_byte += length;
    source.bytes_in_buffer -= length;
    const std::string_view data(reinterpret_cast<const char*>(start) + 2, length - 2);
    if (decoder.exif_.empty() && data.starts_with(kExifPrefix)) decoder.exif_ = data;
    // After the prefix come the part's number and the count of parts.
    if (const size_t at = kProfilePrefix.size(); data.starts_with(kProfilePrefix) && data.size() > at + 2)
      decoder.profile_parts_[static_cast<std::uint8_t>(data[at])] = data.substr(at + 2);
    return TRUE;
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
  std::string_view exif_;
  std::array<std::string_view, 256> profile_parts_;
  StoredImage stored_;
};

}  // namespace

StoredImage decode_jpeg(std::string_view file, int64_t max_pixels) { return JpegDecoder().decode(file, max_pixels); }

}  // namespace milrun::tasks
