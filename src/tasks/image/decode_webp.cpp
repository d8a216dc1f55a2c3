// The first frame of a WebP file, through libwebp.
#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "core/buffer.h"
#include "core/error.h"
#include "tasks/image/decoders.h"

namespace milrun::tasks {
namespace {

std::string_view chunk_of(const WebPDemuxer* demuxer, const char* name) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(demuxer, name, 1, &found) == 0) return {};
  return {reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size};
}

}  // namespace

StoredImage decode_webp(std::string_view file, int64_t max_pixels) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> demuxer(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame;
  if (!demuxer || WebPDemuxGetFrame(demuxer.get(), 1, &frame) == 0)
    fail_input("the WebP image is damaged or cut short");
  Image image(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH), WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT),
              Image::Layout::kRgba, max_pixels);
  check_allocation(image.size_bytes());  // The lossless decoder holds a copy.
  // The demuxer has checked that the frame lies on the canvas.
  std::uint8_t* corner = image.pixel(frame.x_offset, frame.y_offset);
  if (WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, corner, image.data() + image.size_bytes() - corner,
                         static_cast<int>(image.width() * Image::kPixelBytes)) == nullptr) {
    fail_input("the WebP image is damaged: its pixels cannot be decoded");
  }
  return {.image = std::move(image),
          .orientation = orientation_in(chunk_of(demuxer.get(), "EXIF")),
          .profile = std::string(chunk_of(demuxer.get(), "ICCP"))};
}

}  // namespace milrun::tasks
