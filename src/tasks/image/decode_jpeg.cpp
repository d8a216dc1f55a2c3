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

}  // namespace

/// libjpeg reports an error by a jump, which runs no destructor. So all that needs one is kept here.
class JpegRows::Decoder {
 public:
  Decoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&jpeg_); }

 private:
  friend class JpegRows;

  /// Calls into libjpeg, and turns its jump into an exception.
  void guarded(const auto& calls) {
    if (setjmp(jump_) != 0) fail_input("the JPEG image cannot be read: {}", std::string_view(cause_));
    calls(&jpeg_);
  }

  /// In the place of jpeg_save_markers, whose time grows with the square of their number.
  static boolean on_marker(j_decompress_ptr jpeg) {
    auto& decoder = *static_cast<Decoder*>(jpeg->client_data);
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
    auto& decoder = *static_cast<Decoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, decoder.cause_);
    std::longjmp(decoder.jump_, 1);
  }

  static void on_progress(j_common_ptr jpeg) {
    auto& decoder = *static_cast<Decoder*>(jpeg->client_data);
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
  JDIMENSION first_column_ = 0;
};

JpegRows::JpegRows(std::string_view file, int64_t max_pixels) : decoder_(std::make_unique<Decoder>()) {
  decoder_->guarded([&](j_decompress_ptr jpeg) {
    jpeg_create_decompress(jpeg);
    jpeg->progress = &decoder_->progress_;
    jpeg_mem_src(jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    for (const int marker : {kExifMarker, kProfileMarker}) jpeg_set_marker_processor(jpeg, marker, Decoder::on_marker);
    jpeg_read_header(jpeg, TRUE);
  });
  check_image_size(size().width, size().height, max_pixels);
}

JpegRows::~JpegRows() = default;

Size JpegRows::size() const { return {decoder_->jpeg_.image_width, decoder_->jpeg_.image_height}; }

Image::Layout JpegRows::layout() const {
  return decoder_->jpeg_.num_components == kInks ? Image::Layout::kCmyk : Image::Layout::kRgba;
}

int JpegRows::orientation() const { return orientation_in(decoder_->exif_); }

std::string JpegRows::profile() const {
  std::string profile;
  for (const std::string_view part : decoder_->profile_parts_) profile += part;
  return profile;
}

void JpegRows::start(int reduction, int64_t left, int64_t right) {
  // Chroma is interpolated between neighbours, which the pixels at the edge of a crop lack.
  constexpr int64_t kMargin = 16;
  decoder_->guarded([&](j_decompress_ptr jpeg) {
    // The coefficients of all scans are held until the last has been read.
    if (jpeg_has_multiple_scans(jpeg) != 0)
      check_allocation(size().width * size().height * jpeg->num_components * sizeof(JCOEF));
    jpeg->out_color_space = layout() == Image::Layout::kCmyk ? JCS_CMYK : JCS_EXT_RGBA;
    jpeg->scale_denom = reduction;
    jpeg_start_decompress(jpeg);
    JDIMENSION& first = decoder_->first_column_;
    first = std::max<int64_t>(left - kMargin, 0);
    JDIMENSION count = std::min<int64_t>(right + kMargin, jpeg->output_width) - first;
    jpeg_crop_scanline(jpeg, &first, &count);
  });
}

void JpegRows::read(std::uint8_t* row) {
  JSAMPROW start = row + int64_t{decoder_->first_column_} * Image::kPixelBytes;
  decoder_->guarded([&](j_decompress_ptr jpeg) { jpeg_read_scanlines(jpeg, &start, 1); });
  if (layout() != Image::Layout::kCmyk) return;
  // CMYK files store the light that each ink lets through.
  const int64_t count = int64_t{decoder_->jpeg_.output_width} * kInks;
  std::transform(start, start + count, start, [](int light) { return 255 - light; });
}

StoredImage decode_jpeg(std::string_view file, int64_t max_pixels) {
  JpegRows rows(file, max_pixels);
  const auto [width, height] = rows.size();
  StoredImage stored{Image(width, height, rows.layout(), max_pixels), rows.orientation(), rows.profile()};
  rows.start(1, 0, width);
  for (int64_t y = 0; y < height; ++y) rows.read(stored.image.pixel(0, y));
  return stored;
}

}  // namespace milrun::tasks
