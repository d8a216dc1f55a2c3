// BMP, through stb_image.
#include <algorithm>
#include <cstdlib>
#include <memory>

#include "core/buffer.h"
#include "core/error.h"
#include "tasks/image/decoders.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition)  // Its assertions fail on damaged files, and would end the process.
#include <stb/stb_image.h>

namespace milrun::tasks {
namespace {

/// stb_image reads zeros past the end of a file, so this notes that it got there.
struct Source {
  std::string_view unread;
  bool is_truncated = false;

  static int read(void* self, char* target, int count) {
    Source& source = *static_cast<Source*>(self);
    const size_t copied = source.unread.copy(target, count);
    source.unread.remove_prefix(copied);
    source.is_truncated |= copied == 0;
    return static_cast<int>(copied);
  }
  static void skip(void* self, int count) {
    std::string_view& unread = static_cast<Source*>(self)->unread;
    unread.remove_prefix(std::min<size_t>(count, unread.size()));
  }
  static int is_at_end(void* self) { return static_cast<Source*>(self)->unread.empty() ? 1 : 0; }
};

constexpr stbi_io_callbacks kCallbacks{Source::read, Source::skip, Source::is_at_end};

[[noreturn]] void fail_reading(bool is_truncated) {
  if (is_truncated) fail_input("the BMP image is cut short");
  fail_input("the BMP image is damaged, or of a rare kind such as RLE or OS/2; save it as PNG");
}

}  // namespace

StoredImage decode_bmp(std::string_view file, int64_t max_pixels) {
  int width = 0;
  int height = 0;
  Source source{file};
  // stb_image leaves out the last colours of a palette that follows OS/2's header of 12 bytes.
  constexpr size_t kHeaderSizeAt = 14;
  if (file[kHeaderSizeAt] == 12 || stbi_info_from_callbacks(&kCallbacks, &source, &width, &height, nullptr) == 0)
    fail_reading(source.is_truncated);
  Image image(width, std::abs(int64_t{height}), Image::Layout::kRgba, max_pixels);
  if (image.count() / 8 > std::ssize(file)) fail_reading(/*is_truncated=*/true);
  check_allocation(image.size_bytes());
  source = {file};
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_callbacks(&kCallbacks, &source, &width, &height, nullptr, Image::kPixelBytes), stbi_image_free);
  if (!pixels || source.is_truncated) fail_reading(source.is_truncated);
  std::copy_n(pixels.get(), image.size_bytes(), image.data());
  return {std::move(image)};
}

}  // namespace milrun::tasks
