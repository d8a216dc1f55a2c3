// milrun detect, which gives a row of objects for each photo.
#include <fmt/format.h>

#include <memory>

#include "cli/batch/batch.h"
#include "cli/batch/drawings.h"
#include "cli/commands.h"
#include "cli/detect_coco.h"
#include "cli/outputs/print.h"
#include "tasks/kinds.h"
#include "tasks/vision/depth.h"
#include "tasks/vision/detection_json.h"
#include "tasks/vision/draw.h"
#include "tasks/vision/mask.h"

namespace milrun::cli {
namespace {

struct DetectArguments {
  tasks::DetectTask task;
  std::string annotations;
  BatchArguments batch;
};

std::string detections_text(const std::string& path, const tasks::Detections& detections) {
  std::string text = path;
  for (const tasks::Detection& object : detections.found) {
    text += fmt::format("\t{} {:.2f} [{:.0f}, {:.0f}, {:.0f}, {:.0f}]", object.label, object.score, object.box.left,
                        object.box.top, object.box.right, object.box.bottom);
  }
  return text;
}

/// The cells of one object, or empty ones for null. `like` has the columns that all the model's objects have.
std::vector<Field> detection_cells(const tasks::Detection* object, const tasks::Detection& like, tasks::Size photo) {
  const tasks::Detection& shown = object != nullptr ? *object : like;
  std::vector<Field> cells = {{"label", shown.label}, {"class", shown.class_index}, {"score", shown.score}};
  const auto add_pixels = [&](std::string name, float pixels) {
    cells.push_back({std::move(name), Written{fmt::to_string(tasks::rounded_pixels(pixels))}});
  };
  add_pixels("left", shown.box.left);
  add_pixels("top", shown.box.top);
  add_pixels("right", shown.box.right);
  add_pixels("bottom", shown.box.bottom);
  for (size_t i = 0; i < like.corners.size(); ++i) {
    add_pixels(fmt::format("corners.{}.x", i), shown.corners[i].x);
    add_pixels(fmt::format("corners.{}.y", i), shown.corners[i].y);
  }
  for (size_t i = 0; i < like.key_points.size(); ++i) {
    add_pixels(fmt::format("keypoints.{}.x", i), shown.key_points[i].place.x);
    add_pixels(fmt::format("keypoints.{}.y", i), shown.key_points[i].place.y);
    cells.push_back({fmt::format("keypoints.{}.score", i), shown.key_points[i].score});
  }
  if (like.mask && shown.mask) cells.push_back({"area", tasks::mask_area(*shown.mask)});
  for (Field& cell : cells)
    if (object == nullptr) cell.value = Written();
  cells.insert(cells.begin(), {{"width", photo.width}, {"height", photo.height}});
  return cells;
}

RowResult detections_row(const std::string& format, const std::string& path, const tasks::Detections& detections,
                         const tasks::Detection& like) {
  RowResult row;
  if (format == "text") {
    row.text = detections_text(path, detections);
  } else if (format == "jsonl") {
    JsonWriter json;
    tasks::write_found(json, detections);
    row.fields = {{"width", detections.photo.width},
                  {"height", detections.photo.height},
                  {"detections", Written{std::move(json).text()}}};
  } else {
    for (const tasks::Detection& object : detections.found)
      row.lines.push_back(detection_cells(&object, like, detections.photo));
    if (row.lines.empty()) row.lines.push_back(detection_cells(nullptr, like, detections.photo));
  }
  return row;
}

RowResult depth_row(const std::string& format, const std::string& path, const tasks::Detections& detections) {
  const auto [least, greatest] = tasks::depth_range(*detections.depth);
  RowResult row{fmt::format("{}\tdepth from {:.4g} to {:.4g}", path, least, greatest),
                {{"width", detections.photo.width}, {"height", detections.photo.height}}};
  if (format == "jsonl") row.fields.push_back({"detections", Written{"[]"}});
  row.fields.insert(row.fields.end(), {{"depth_min", least}, {"depth_max", greatest}});
  return row;
}

void detect_objects(DetectArguments& arguments, const Job& job) {
  std::string& format = arguments.batch.format;
  if (format.empty() && !arguments.annotations.empty()) format = "coco";
  if (!arguments.annotations.empty() && format != "coco") throw UsageError("--annotations is for --format coco");
  const RowBatch batch = RowBatch::of_photos(arguments.batch, arguments.task.model_options);

  tasks::DetectTask& task = arguments.task;
  task.open();
  const tasks::Detector& detector = *task.pipeline;
  detector.check(task.call);
  if (detector.gives_depth() && format == "coco") fail_input("the model gives depth, for which COCO has no format");
  if (detector.classes().empty() && !detector.gives_depth())
    print_message("note", "neither the model nor a config.json names the classes; --classes or --classes-file can");
  std::optional<CocoResults> coco;
  if (format == "coco") coco.emplace(batch.list(), arguments.annotations, detector.classes());
  const auto row_of = [&](const Item& item, const tasks::Detections& detections) {
    if (coco) return RowResult{coco->elements(item, detections)};
    if (detections.depth) return depth_row(batch.format(), item.values[0], detections);
    return detections_row(batch.format(), item.values[0], detections, detector.blank_detection());
  };
  batch.run_on_photos(job, [&](const Item& item, const tasks::Photo& photo) {
    const tasks::Detections detections = detector.detect(photo, task.call);
    return PhotoResult{row_of(item, detections),
                       [detections](const tasks::Image& image) { return tasks::draw_detections(image, detections); }};
  });
}

}  // namespace

Command detect_command() {
  const auto arguments = std::make_shared<DetectArguments>();
  tasks::DetectTask& task = arguments->task;
  OptionList options = OptionList{model_argument(task.model, "A model, its folder, or hf:OWNER/REPO"),
                                  items_argument(arguments->batch, "PHOTO", "Photos and folders")} +
                       task.call_options() +
                       OptionList{Option("annotations", &arguments->annotations, "FILE",
                                         "Write COCO's results, with the ids of the images and categories in this file",
                                         {.syntax = Syntax::kPath}),
                                  draw_option(arguments->batch, "its boxes, masks or depth")} +
                       with_resize_option(opening_options(task)) +
                       row_batch_options(arguments->batch, /*has_coco=*/true);
  add_classes_file_option(options);
  return {"detect", "Find the objects in photos, with their boxes, masks or key points, or segments or depth", options,
          [arguments](const Job& job) { detect_objects(*arguments, with_classes_file(job, arguments->task.classes)); }};
}

}  // namespace milrun::cli
