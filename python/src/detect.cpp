// The detector, and what it finds.
#include <nanobind/stl/string.h>

#include "task_options.h"
#include "tasks/kinds.h"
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
      .def("mask", mask_array);
  define_task<tasks::DetectTask>(module, "Detector")
      .def("threads", [](const tasks::DetectTask& self) { return self.pipeline->model().threads(); })
      .def("classes", [](const tasks::DetectTask& self) { return to_texts(self.pipeline->classes()); })
      .def("detect", detect_in_photo);
}

}  // namespace milrun::python
