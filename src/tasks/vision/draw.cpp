#include "tasks/vision/draw.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "core/error.h"
#include "tasks/image/canvas.h"
#include "tasks/vision/depth.h"
#include "tasks/vision/draw_labels.h"
#include "tasks/vision/mask.h"

namespace milrun::tasks {
namespace {

constexpr Rgb kWhite{255, 255, 255};

/// From dark violet through red to pale yellow. It grows lighter all the way, so it can be read in gray too.
Rgb depth_color(float fraction) {
  static constexpr std::array<Rgb, 7> kStops{
      {{8, 6, 48}, {64, 20, 128}, {140, 34, 136}, {208, 62, 96}, {248, 122, 48}, {255, 194, 56}, {255, 252, 190}}};
  const float place = std::clamp(fraction, 0.0F, 1.0F) * (kStops.size() - 1);
  const size_t stop = std::min(static_cast<size_t>(place), kStops.size() - 2);
  Rgb color;
  for (size_t i = 0; i < color.size(); ++i)
    color[i] = to_byte(kStops[stop][i] + (kStops[stop + 1][i] - kStops[stop][i]) * (place - stop));
  return color;
}

void paint_depth(Canvas& canvas, Labels& labels, const DepthMap& depth) {
  constexpr float kOpacity = 0.85F;
  // A few extreme values, such as the sky's, would leave all the rest in one colour.
  auto [low, high] = depth_range(depth, 0.01);
  if (low == high) std::tie(low, high) = depth_range(depth);
  const Size size = canvas.size();
  const std::vector<float> values = scale_depth(depth, size).values;
  canvas.remove_colors();
  for (std::int64_t y = 0; y < size.height; ++y) {
    for (std::int64_t x = 0; x < size.width; ++x) {
      const float value = values[y * size.width + x];
      const float fraction = value == low ? 0 : (value - low) / (high - low);
      if (!std::isnan(fraction)) canvas.blend(x, y, depth_color(fraction), kOpacity);
    }
  }

  // The scale, in the bottom left corner.
  const auto label_of = [&](float value, float fraction) {
    return labels.of_text(std::abs(value) < 100 ? fmt::format("{:.3g}", value) : fmt::format("{:.0f}", value),
                          depth_color(fraction));
  };
  const Label least = label_of(low, 0);
  const Label greatest = label_of(high, 1);
  const std::int64_t top = size.height - least.size.height;
  const std::int64_t length = size.width / 5;
  const std::int64_t rim = std::max<std::int64_t>(stroke_width(size) / 2, 1);
  canvas.fill({0, top - rim, least.size.width + length + greatest.size.width + rim, size.height}, kWhite);
  for (std::int64_t i = 0; i < length; ++i) {
    const std::int64_t x = least.size.width + i;
    canvas.fill({x, top, x + 1, size.height}, depth_color(static_cast<float>(i) / length));
  }
  labels.place(least, {{0, static_cast<float>(top)}});
  labels.place(greatest, {{static_cast<float>(least.size.width + length), static_cast<float>(top)}});
}

void paint_mask(Canvas& canvas, const Detection& detection) {
  constexpr float kOpacity = 0.45F;
  const Rgb color = class_color(detection.class_index);
  for_each_run(*detection.mask, canvas.size(), [&](std::int64_t x, std::int64_t top, std::int64_t bottom) {
    for (std::int64_t y = top; y < bottom; ++y) canvas.blend(x, y, color, kOpacity);
  });
}

/// A place well inside a mask: the middle of the column's run that is longest, and nearest to the mask's centre.
Point heart_of(const Detection& detection, Size photo) {
  const Box& box = detection.box;
  Point heart;
  float best = 0;
  for_each_run(*detection.mask, photo, [&](float x, float top, float bottom) {
    const float merit = (bottom - top) * (x + 1 - box.left) * (box.right - x);
    if (merit <= best) return;
    best = merit;
    heart = {x, (top + bottom) / 2};
  });
  return heart;
}

void paint_segment(Canvas& canvas, Labels& labels, const Detection& detection) {
  // Where nothing names the classes, the first is the background by custom.
  if (detection.label == "LABEL_0") return;
  paint_mask(canvas, detection);
  const Label label = labels.of_class(detection.class_index, detection.label, std::nullopt);
  const auto width = static_cast<float>(label.size.width);
  const auto height = static_cast<float>(label.size.height);
  // The label of a speck would hide more than it tells.
  if (mask_area(*detection.mask) < width * height / 4) return;
  const Point heart = heart_of(detection, canvas.size());
  const float left = heart.x - width / 2;
  const float top = heart.y - height / 2;
  labels.place(label, {{left, top}, {left, top - height}, {left, top + height}});
}

void paint_box(Canvas& canvas, Labels& labels, const Detection& detection) {
  const Rgb color = class_color(detection.class_index);
  const std::int64_t stroke = stroke_width(canvas.size());
  const Label label = labels.of_class(detection.class_index, detection.label, detection.score);
  const auto height = static_cast<float>(label.size.height);
  if (const std::vector<Point>& corners = detection.corners; !corners.empty()) {
    for (size_t i = 0; i < corners.size(); ++i)
      canvas.line(corners[i], corners[(i + 1) % corners.size()], static_cast<float>(stroke), color);
    const Point peak = std::ranges::min(corners, {}, &Point::y);
    const Point foot = std::ranges::max(corners, {}, &Point::y);
    return labels.place(label, {{peak.x, peak.y - height}, foot, peak});
  }
  // A line is centred on its edge of the box, but stays inside the picture.
  const auto start_of = [&](float edge, std::int64_t size) {
    return edge > 0 ? std::max<std::int64_t>(std::lround(std::min<float>(edge - stroke / 2.0F, size - stroke)), 0) : 0;
  };
  const std::int64_t left = start_of(detection.box.left, canvas.size().width);
  const std::int64_t top = start_of(detection.box.top, canvas.size().height);
  const std::int64_t right = start_of(detection.box.right, canvas.size().width) + stroke;
  const std::int64_t bottom = start_of(detection.box.bottom, canvas.size().height) + stroke;
  for (const Area& side : {Area{left, top, right, top + stroke}, Area{left, bottom - stroke, right, bottom},
                           Area{left, top, left + stroke, bottom}, Area{right - stroke, top, right, bottom}})
    canvas.fill(side, color);
  std::vector<Point> places;
  for (const float y : {top - height, static_cast<float>(top), bottom - height, static_cast<float>(bottom)}) {
    for (const std::int64_t x : {left, right - label.size.width}) places.push_back({static_cast<float>(x), y});
  }
  labels.place(label, places);
}

void paint_key_points(Canvas& canvas, const Detection& detection) {
  constexpr float kLeastScore = 0.5F;
  // COCO's 17 are the nose, and then the left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
  constexpr size_t kBodyPoints = 17;
  static constexpr std::pair<size_t, size_t> kBones[] = {{0, 1},   {0, 2},   {1, 3},   {2, 4},  {5, 6},  {5, 7},
                                                         {6, 8},   {7, 9},   {8, 10},  {5, 11}, {6, 12}, {11, 12},
                                                         {11, 13}, {12, 14}, {13, 15}, {14, 16}};
  constexpr Rgb kLeft{60, 230, 90};
  constexpr Rgb kRight{255, 150, 30};
  constexpr Rgb kMiddle{60, 200, 255};
  const std::vector<KeyPoint>& points = detection.key_points;
  const auto stroke = static_cast<float>(stroke_width(canvas.size()));
  const auto color_of = [&](size_t i) {
    if (points.size() != kBodyPoints) return class_color(static_cast<std::int64_t>(i));
    return i == 0 ? kMiddle : i % 2 == 1 ? kLeft : kRight;
  };
  for (const auto& [from, to] : kBones) {
    if (points.size() != kBodyPoints || points[from].score < kLeastScore || points[to].score < kLeastScore) continue;
    canvas.line(points[from].place, points[to].place, stroke, from == 0 || from % 2 == to % 2 ? color_of(to) : kMiddle);
  }
  for (size_t i = 0; i < points.size(); ++i) {
    if (points[i].score < kLeastScore) continue;
    canvas.line(points[i].place, points[i].place, 3 * stroke + 1, kWhite);
    canvas.line(points[i].place, points[i].place, 2 * stroke + 1, color_of(i));
  }
}

}  // namespace

Image draw_detections(const Image& photo, const Detections& detections) {
  if (detections.photo != Size{photo.width(), photo.height()}) {
    fail_input("the photo has {}x{} pixels, but the detections are for one of {}x{}", photo.width(), photo.height(),
               detections.photo.width, detections.photo.height);
  }
  Canvas canvas(photo);
  Labels labels(canvas.size());
  if (detections.depth) paint_depth(canvas, labels, *detections.depth);
  const std::vector<Detection>& found = detections.found;
  if (detections.are_segments) {
    for (const Detection& detection : found) paint_segment(canvas, labels, detection);
  } else {
    // No mask may dim a line, and the best detection's mask lies on top.
    for (size_t i = found.size(); i-- > 0;) {
      if (found[i].mask) paint_mask(canvas, found[i]);
    }
    for (const Detection& detection : found) paint_box(canvas, labels, detection);
    for (const Detection& detection : found) paint_key_points(canvas, detection);
  }
  labels.paint(canvas);
  return std::move(canvas).finish();
}

Image draw_class(const Image& photo, std::int64_t class_index, std::string_view label, float score) {
  Canvas canvas(photo);
  Labels labels(canvas.size());
  labels.place(labels.of_class(class_index, label, score), {{0, 0}});
  labels.paint(canvas);
  return std::move(canvas).finish();
}

}  // namespace milrun::tasks
