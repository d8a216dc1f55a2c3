// The detector, and what it finds.
#include <nanobind/stl/string.h>

#include "core/staged_files.h"
#include "task_options.h"
#include "tasks/image/encoder.h"
#include "tasks/image/scale.h"
#include "tasks/kinds.h"
#include "tasks/vision/depth.h"
#include "tasks/vision/draw.h"
#include "tasks/vision/mask.h"

namespace milrun::python {
namespace {

using tasks::Detections;

/// None if there are no values.
nb::object to_rows(const std::vector<float>& values, std::int64_t columns) {
  return values.empty() ? nb::none() : to_array(Tensor({std::ssize(values) / columns, columns}, values));
}

/// For each: the label, the class, the score, the box, the corners and the key points.
nb::list list_found(const Detections& self) {
  nb::list found;
  for (const tasks::Detection& object : self.found) {
    std::vector<float> corners;
    for (const tasks::Point corner : object.corners) corners.insert(corners.end(), {corner.x, corner.y});
    std::vector<float> points;
    for (const auto& [place, score] : object.key_points) points.insert(points.end(), {place.x, place.y, score});
    const tasks::Box& box = object.box;
    found.append(nb::make_tuple(to_text(object.label), object.class_index, object.score,
                                nb::make_tuple(box.left, box.top, box.right, box.bottom), to_rows(corners, 2),
                                to_rows(points, 3)));
  }
  return found;
}

nb::object mask_array(const Detections& self, std::size_t index) {
  const std::optional<tasks::Mask>& mask = self.found.at(index).mask;
  if (!mask) return nb::none();
  Tensor pixels(DType::kBool, {self.photo.height, self.photo.width});
  tasks::decode_mask(*mask, self.photo, static_cast<std::uint8_t*>(pixels.data()));
  return to_array(pixels);
}

nb::object depth_array(const Detections& self) {
  if (!self.depth) return nb::none();
  return to_array(without_gil([&] {
    return Tensor({self.photo.height, self.photo.width}, tasks::scale_depth(*self.depth, self.photo).values);
  }));
}

nb::object depth_limits(const Detections& self) {
  if (!self.depth) return nb::none();
  const auto [least, greatest] = tasks::depth_range(*self.depth);
  return nb::make_tuple(least, greatest);
}

nb::object picture_array(const Detections& self, const tasks::Photo& photo) {
  return to_array(without_gil([&] {
    Tensor pixels(DType::kUint8, {self.photo.height, self.photo.width, tasks::Image::kAlpha});
    tasks::copy_rgb(tasks::draw_detections(photo.pixels(), self), static_cast<std::uint8_t*>(pixels.data()));
    return pixels;
  }));
}

void save_picture(const Detections& self, const tasks::Photo& photo, const nb::bytes& path, bool is_png) {
  without_gil([&, name = to_path(path)] {
    const tasks::Image picture = tasks::draw_detections(photo.pixels(), self);
    StagedFiles files;
    files.add(name, [&](StagedFiles::Sink write) {
      write(is_png ? tasks::encode_png(picture) : tasks::encode_jpeg(picture));
    });
    files.commit();
  });
}

nb::bytes picture_jpeg(const Detections& self, const tasks::Photo& photo, std::int64_t width, std::int64_t height) {
  const std::string file = without_gil([&] {
    return tasks::encode_jpeg(
        tasks::resize(tasks::draw_detections(photo.pixels(), self), {width, height}, tasks::Scaling::kStretch));
  });
  return nb::bytes(file.data(), file.size());
}

Detections detect_in_photo(const tasks::DetectTask& self, const tasks::Photo& photo, const nb::dict& arguments) {
  const tasks::DetectTask task = with_call_options(self, arguments);
  return interruptibly(
      [&](const tasks::Cancelled& cancelled) { return task.pipeline->detect(photo, task.call, cancelled); });
}

}  // namespace

void define_detector(nb::module_& module) {
  nb::class_<Detections>(module, "Detections")
      .def("size", [](const Detections& self) { return nb::make_tuple(self.photo.width, self.photo.height); })
      .def("found", list_found)
      .def("mask", mask_array)
      .def("depth", depth_array)
      .def("depth_range", depth_limits)
      .def("draw", picture_array)
      .def("save", save_picture)
      .def("jpeg", picture_jpeg);
  define_task<tasks::DetectTask>(module, "Detector")
      .def("threads", [](const tasks::DetectTask& self) { return self.pipeline->model().threads(); })
      .def("classes", [](const tasks::DetectTask& self) { return to_texts(self.pipeline->classes()); })
      .def("detect", detect_in_photo);
}

}  // namespace milrun::python
