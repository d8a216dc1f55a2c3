// Images and photos, and the tasks that classify and embed them.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "core/error.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "task_options.h"
#include "tasks/find_files.h"
#include "tasks/image/reader.h"
#include "tasks/image/scale.h"
#include "tasks/kinds.h"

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

nb::object image_to_array(const Image& image, const nb::str& color, int64_t width, int64_t height,
                          const std::string& scaling) {
  const std::string_view name = color.c_str();
  const ColorLayout layout = name == "rgb"    ? ColorLayout::kRgb
                             : name == "bgr"  ? ColorLayout::kBgr
                             : name == "gray" ? ColorLayout::kGray
                                              : ColorLayout::kGrayFloat;
  return to_array(without_gil([&] {
    if (width == image.width() && height == image.height()) return to_tensor(image, layout);
    return to_tensor(resize(image, {width, height}, tasks::parse_scaling(scaling)), layout);
  }));
}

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

void define_photos(nb::module_& module) {
  using tasks::Photo;
  const nb::class_<Photo> photo(module, "Photo");
  module.def("photo_from_file", [](const nb::bytes& path) {
    return without_gil([name = to_path(path)] { return Photo::from_file(name); });
  });
  module.def(
      "photo_from_bytes", [](const nb::bytes& file) { return Photo::from_bytes(view_of(file)); },
      nb::keep_alive<0, 1>());
  module.def("photo_from_image", [](Image& image) { return Photo(std::move(image)); });
  module.def("find_photos", [](const nb::bytes& folder) {
    nb::list paths;
    for (const auto& [path, problem] :
         without_gil([name = to_path(folder)] { return tasks::files_in(name, tasks::photo_extensions()); })) {
      if (!problem.empty()) fail_input("{}: {}", path, problem);
      paths.append(nb::bytes(path.data(), path.size()));
    }
    return paths;
  });
}

nb::dict classify_photo(const tasks::ClassifyImageTask& self, const tasks::Photo& photo, const nb::dict& arguments) {
  const tasks::ClassifyImageTask task = with_call_options(self, arguments);
  return to_dict(interruptibly([&](const tasks::Cancelled& cancelled) {
    return tasks::shown_scores(task.pipeline->classify(photo, cancelled), task.top);
  }));
}

nb::object embed_photo(const tasks::EmbedImageTask& task, const tasks::Photo& photo) {
  return to_vector_array(
      interruptibly([&](const tasks::Cancelled& cancelled) { return task.pipeline->embed(photo, cancelled); }));
}

}  // namespace

void define_vision(nb::module_& module) {
  define_images(module);
  define_photos(module);
  define_task<tasks::ClassifyImageTask>(module, "ImageClassifier")
      .def("threads", [](const tasks::ClassifyImageTask& self) { return self.pipeline->model().threads(); })
      .def("classes", [](const tasks::ClassifyImageTask& self) { return to_texts(self.pipeline->classes()); })
      .def("classify", classify_photo);
  define_task<tasks::EmbedImageTask>(module, "ImageEmbedder")
      .def("threads", [](const tasks::EmbedImageTask& self) { return self.pipeline->model().threads(); })
      .def("embed", embed_photo);
}

}  // namespace milrun::python
