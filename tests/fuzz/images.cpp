// The image reader, and what follows it on the way to a model.
#include <zlib.h>

#include <cstring>
#include <vector>

#include "core/error.h"
#include "fuzz/outcome.h"
#include "fuzz/targets.h"
#include "tasks/image/photo.h"
#include "tasks/image/reader.h"
#include "tasks/image/scale.h"

namespace milrun::fuzz {
namespace {

/// Or else nearly every change to a PNG file would end at a checksum.
void fix_png_checksums(std::vector<char>& file) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFrameBytes = 12;  // The length, the type and the checksum.
  if (!std::string_view(file.data(), file.size()).starts_with("\x89PNG")) return;
  for (size_t at = kSignatureBytes; at + kFrameBytes <= file.size();) {
    std::uint32_t word = 0;
    std::memcpy(&word, &file[at], sizeof word);
    const size_t length = __builtin_bswap32(word);
    if (length > file.size() - at - kFrameBytes) return;
    word = __builtin_bswap32(crc32(0, reinterpret_cast<const Bytef*>(&file[at + 4]), length + 4));
    at += kFrameBytes + length;
    std::memcpy(&file[at - sizeof word], &word, sizeof word);
  }
}

}  // namespace

std::string read_image(const Files& files, Folder& /*folder*/) {
  // A vector has no spare byte at its end, so the sanitizer sees any read past the file.
  std::vector<char> file(files[0].contents.begin(), files[0].contents.end());
  fix_png_checksums(file);
  // A JPEG file takes a way of its own into a frame. The size of the file chooses the framing.
  const tasks::Framing framing{.scaling = static_cast<tasks::Scaling>(file.size() % 3),
                               .interpolation = static_cast<tasks::Interpolation>(file.size() % 5),
                               .crop_fraction = file.size() % 7 < 3 ? 0.3 : 1,
                               .drafts = file.size() % 2 == 0};
  outcome_of("framed", [&] {
    tasks::Photo::from_bytes({file.data(), file.size()}).framed(framing, [&](tasks::Size size) {
      return place(size, {4, 3}, framing);
    });
    return std::string();
  });
  return outcome_of("image", [&] {
    const tasks::Image image = tasks::decode_image({file.data(), file.size()});
    return summary_of({{"whole", to_tensor(image, ColorLayout::kRgb)},
                       {"resized", to_tensor(resize(image, {5, 3}), ColorLayout::kGrayFloat)}});
  });
}

}  // namespace milrun::fuzz
