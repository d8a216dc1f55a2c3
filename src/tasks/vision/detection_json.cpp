#include "tasks/vision/detection_json.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "tasks/vision/depth.h"
#include "tasks/vision/mask.h"

namespace milrun::tasks {
namespace {

void write_one_detection(JsonWriter& json, const Detection& object, Size photo) {
  json.member("label", object.label).member("class", object.class_index);
  json.key("score").raw(fmt::to_string(object.score));
  write_pixels(json.key("box"), {object.box.left, object.box.top, object.box.right, object.box.bottom});
  if (!object.corners.empty())
    json.key("corners").array(object.corners, [&](Point corner) { write_pixels(json, {corner.x, corner.y}); });
  if (!object.key_points.empty()) {
    json.key("keypoints").array(object.key_points, [&](const KeyPoint& point) {
      json.begin_array();
      write_key_point(json, point);
      json.end_array();
    });
  }
  if (object.mask) write_mask(json.key("mask"), *object.mask, photo);
}

}  // namespace

double rounded_pixels(float pixels) { return std::round(static_cast<double>(pixels) * 100) / 100 + 0.0; }

void write_pixels(JsonWriter& json, std::initializer_list<float> coordinates) {
  json.array(coordinates, [&](float pixels) { json.raw(fmt::to_string(rounded_pixels(pixels))); });
}

void write_key_point(JsonWriter& json, const KeyPoint& point) {
  json.raw(fmt::to_string(rounded_pixels(point.place.x))).raw(fmt::to_string(rounded_pixels(point.place.y)));
  json.raw(fmt::to_string(point.score));
}

void write_mask(JsonWriter& json, const Mask& mask, Size photo) {
  json.object([&] { json.member("size", std::array{photo.height, photo.width}).member("counts", coco_counts(mask)); });
}

void write_found(JsonWriter& json, const Detections& detections) {
  json.array(detections.found, [&](const Detection& object) {
    json.object([&] { write_one_detection(json, object, detections.photo); });
  });
}

void write_detections(JsonWriter& json, const Detections& detections) {
  json.member("width", detections.photo.width).member("height", detections.photo.height);
  write_found(json.key("detections"), detections);
  if (!detections.depth) return;
  const auto [least, greatest] = depth_range(*detections.depth);
  json.key("depth_min").raw(fmt::to_string(least)).key("depth_max").raw(fmt::to_string(greatest));
}

}  // namespace milrun::tasks
