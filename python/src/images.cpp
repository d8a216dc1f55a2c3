#include "images.h"

#include <cstring>

#include "arrays.h"
#include "core/error.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "gil.h"
#include "tasks/image/reader.h"

namespace milrun::python {
namespace {

using tasks::Image;

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

Image read_image(const nb::bytes& path) {
  return without_gil([name = to_path(path)] {
    const SharedBytes file = map_file(name);
    return at_place(name.string(), [&] { return tasks::decode_image(file.text()); });
  });
}

/// `pixels` is [height, width] of floats, or [height, width, 4] of bytes.
Image image_from_pixels(const Array& pixels, bool is_cmyk, const nb::bytes& exif, const nb::bytes& profile) {
  const Image::Layout layout = pixels.ndim() == 2 ? Image::Layout::kGrayFloat
                               : is_cmyk          ? Image::Layout::kCmyk
                                                  : Image::Layout::kRgba;
  tasks::StoredImage stored{.image = Image(pixels.shape(1), pixels.shape(0), layout),
                            .orientation = tasks::orientation_in(view_of(exif)),
                            .profile = std::string(view_of(profile))};
  if (pixels.nbytes() != stored.image.size_bytes()) fail_input("expected {} bytes for each pixel", Image::kPixelBytes);
  return without_gil([&] {
    std::memcpy(stored.image.data(), pixels.data(), pixels.nbytes());
    return tasks::as_displayed(std::move(stored));
  });
}

nb::object image_to_array(const Image& image, const nb::str& color, int64_t width, int64_t height) {
  const std::string_view name = color.c_str();
  const ColorLayout layout = name == "rgb"    ? ColorLayout::kRgb
                             : name == "bgr"  ? ColorLayout::kBgr
                             : name == "gray" ? ColorLayout::kGray
                                              : ColorLayout::kGrayFloat;
  return to_array(without_gil([&] {
    if (width == image.width() && height == image.height()) return to_tensor(image, layout);
    return to_tensor(resize(image, width, height), layout);
  }));
}

}  // namespace

void define_images(nb::module_& module) {
  nb::class_<Image>(module, "Image")
      .def("size", [](const Image& self) { return nb::make_tuple(self.width(), self.height()); })
      .def("to_array", image_to_array);
  module.def("read_image", read_image);
  module.def("decode_image", [](const nb::bytes& file) {
    return without_gil([contents = view_of(file)] { return tasks::decode_image(contents); });
  });
  module.def("image_from_pixels", image_from_pixels);
}

}  // namespace milrun::python
