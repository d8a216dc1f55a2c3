#include "tasks/image/photo.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/error.h"
#include "core/place.h"
#include "tasks/audio/bytes.h"
#include "tasks/image/decoders.h"
#include "tasks/image/scale.h"

namespace milrun::tasks {
namespace {

/// It is read, and not mapped: it may be a pipe, or a file that is still being copied.
SharedBytes read_photo(const std::filesystem::path& path) {
  const std::shared_ptr<Bytes> source = Bytes::open(path);
  std::vector<std::byte> contents;
  for (int64_t wanted = Bytes::kPipeHead;; wanted = std::max(source->size().value_or(0) + 1, 2 * wanted)) {
    const int64_t had = std::ssize(contents);
    check_allocation(wanted);
    contents.resize(wanted);
    contents.resize(had + source->read(had, contents.data() + had, wanted - had));
    // The start of any other file is enough to refuse it.
    if (std::ssize(contents) < wanted || !is_image_file(text_of(contents)))
      return SharedBytes::own(std::move(contents));
  }
}

}  // namespace

const std::vector<std::string>& photo_extensions() {
  static const std::vector<std::string> kExtensions = {".jpg",  ".jpeg", ".png",  ".heic", ".webp",
                                                       ".avif", ".heif", ".hif",  ".jpe",  ".jfif",
                                                       ".mpo",  ".tif",  ".tiff", ".bmp",  ".gif"};
  return kExtensions;
}

Photo Photo::from_file(const std::filesystem::path& path) {
  Photo photo;
  photo.name_ = path == "-" ? "standard input" : path.string();
  photo.owner_ = at_place(photo.name_, [&] { return read_photo(path); });
  photo.file_ = photo.owner_.text();
  return photo;
}

Photo Photo::from_bytes(std::string_view file, int64_t max_pixels) {
  Photo photo;
  photo.file_ = file;
  photo.max_pixels_ = max_pixels;
  return photo;
}

Image Photo::reading(FunctionRef<Image()> read) const {
  const auto checked = [&] {
    if (file_.empty()) fail_input("the file is empty");
    if (is_lfs_pointer(file_)) fail_input("it is a Git LFS pointer; run 'git lfs pull'");
    return read();
  };
  return name_.empty() ? checked() : at_place(name_, checked);
}

const Image& Photo::pixels() const {
  if (!image_) image_ = reading([&] { return decode_image(file_, max_pixels_); });
  return *image_;
}

Image Photo::framed(const Framing& framing, FunctionRef<Placement(Size)> placement_for) const {
  if (!file_.starts_with(kJpegSignature) || framing.interpolation == Interpolation::kOpenCvLinear)
    return scale_to_frame(pixels(), placement_for({pixels().width(), pixels().height()}), framing);
  return reading([&] {
    JpegRows rows(file_, max_pixels_);
    Size size = rows.size();
    if (Turn(rows.orientation()).is_transposed) std::swap(size.width, size.height);
    return scale_to_frame(rows, placement_for(size), framing);
  });
}

}  // namespace milrun::tasks
