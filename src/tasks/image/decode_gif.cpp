// The first frame of a GIF, through giflib.
#include <gif_lib.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "core/error.h"
#include "tasks/image/decoders.h"

namespace milrun::tasks {
namespace {

class GifDecoder {
 public:
  explicit GifDecoder(std::string_view file) : unread_(file) {
    int error = 0;
    gif_.reset(DGifOpen(this, on_read, &error));
    if (!gif_) fail_with(error);
  }

  Image decode(int64_t max_pixels) {
    skip_to_first_frame();
    const GifImageDesc& frame = gif_->Image;
    check_image_size(frame.Width, frame.Height, max_pixels);
    // What the frame does not cover stays transparent.
    Image image(std::max(gif_->SWidth, frame.Left + frame.Width), std::max(gif_->SHeight, frame.Top + frame.Height),
                Image::Layout::kRgba, max_pixels);
    using Pass = std::pair<int, int>;
    const auto passes = frame.Interlace ? std::vector<Pass>{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : std::vector<Pass>{{0, 1}};
    for (const auto& [first, stride] : passes) {
      for (int y = first; y < frame.Height; y += stride) read_row(image.pixel(frame.Left, frame.Top + y));
    }
    return image;
  }

 private:
  void skip_to_first_frame() {
    while (true) {
      GifRecordType record = UNDEFINED_RECORD_TYPE;
      check(DGifGetRecordType(gif_.get(), &record));
      if (record == IMAGE_DESC_RECORD_TYPE) return check(DGifGetImageDesc(gif_.get()));
      if (record != EXTENSION_RECORD_TYPE) fail_input("the GIF image has no frame");
      int kind = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(gif_.get(), &kind, &block));
      if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control_);
      while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
    }
  }

  void read_row(std::uint8_t* pixel) {
    const ColorMapObject* palette = gif_->Image.ColorMap != nullptr ? gif_->Image.ColorMap : gif_->SColorMap;
    indices_.resize(gif_->Image.Width);
    check(DGifGetLine(gif_.get(), indices_.data(), gif_->Image.Width));
    for (const int index : indices_) {
      if (index != control_.TransparentColor) {
        if (palette == nullptr || index >= palette->ColorCount)
          fail_input("the GIF image is damaged: its palette has no colour {}", index);
        const GifColorType& color = palette->Colors[index];
        std::ranges::copy(std::initializer_list<std::uint8_t>{color.Red, color.Green, color.Blue, 255}, pixel);
      }
      pixel += Image::kPixelBytes;
    }
  }

  void check(int status) const {
    if (status == GIF_ERROR) fail_with(gif_->Error);
  }

  [[noreturn]] void fail_with(int error) const {
    const char* cause = is_truncated_ ? "the file is cut short" : GifErrorString(error);
    fail_input("the GIF image is damaged: {}", cause != nullptr ? cause : "its blocks cannot be read");
  }

  static int on_read(GifFileType* gif, GifByteType* target, int count) {
    auto& decoder = *static_cast<GifDecoder*>(gif->UserData);
    const size_t copied = decoder.unread_.copy(reinterpret_cast<char*>(target), count);
    decoder.unread_.remove_prefix(copied);
    decoder.is_truncated_ = copied < count;
    return static_cast<int>(copied);
  }

  std::string_view unread_;
  bool is_truncated_ = false;
  GraphicsControlBlock control_{.TransparentColor = NO_TRANSPARENT_COLOR};
  std::vector<GifPixelType> indices_;
  std::unique_ptr<GifFileType, int (*)(GifFileType*)> gif_{
      nullptr, [](GifFileType* gif) { return DGifCloseFile(gif, nullptr); }};
};

}  // namespace

StoredImage decode_gif(std::string_view file, int64_t max_pixels) { return {GifDecoder(file).decode(max_pixels)}; }

}  // namespace milrun::tasks
