#include "tasks/vision/yolo_layout.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "core/place.h"
#include "tasks/common/model_io.h"

namespace milrun::tasks {
namespace {

using Form = YoloLayout::Form;

constexpr std::int64_t kBoxColumns = 4;
constexpr std::int64_t kFinalColumns = 6;
constexpr std::int64_t kCocoKeyPoints = 17;
// Models that choose their own boxes give 100 or 300.
constexpr std::int64_t kMostFinalBoxes = 1000;

/// Whether the frame has this many cells, over two or more consecutive strides from 4 to 64.
bool is_cell_count(std::int64_t count, Size frame) {
  for (std::int64_t finest = 4; finest <= 16; finest *= 2) {
    std::int64_t cells = 0;
    for (std::int64_t stride = finest; stride <= 64; stride *= 2) {
      cells += ((frame.width + stride - 1) / stride) * ((frame.height + stride - 1) / stride);
      if (stride > finest && cells == count) return true;
    }
  }
  return false;
}

void read_key_point_shape(const std::string& text, YoloLayout& layout) {
  std::string list = text;
  std::ranges::replace(list, '(', '[');
  std::ranges::replace(list, ')', ']');
  const JsonDocument document = at_place("its metadata's kpt_shape", [&] { return JsonDocument(list, "kpt_shape"); });
  const std::vector<JsonView> shape = document.root().as_list();
  if (shape.size() == 2) {
    layout.key_points = shape[0].integer();
    layout.key_point_width = shape[1].integer();
  }
  if (layout.key_points < 1 || layout.key_points > INT32_MAX || layout.key_point_width < 2 ||
      layout.key_point_width > 3)
    fail("its metadata's kpt_shape is {}; expected a number of points, and 2 or 3", text);
}

/// Finds the masks, key points or angle.
void find_extra_columns(const HeadClues& clues, const std::string& task, YoloLayout& layout) {
  const auto is_stack_of_maps = [](const Feature& output) { return output.shape.size() == 4 && output.shape[1] > 1; };
  const auto stacks = std::ranges::count_if(clues.outputs, is_stack_of_maps);
  if (task == "segment" && stacks == 0) fail("its metadata says that it segments, but no output has mask prototypes");
  if (task == "segment" || (task.empty() && stacks == 1)) {
    const Feature& prototypes = *std::ranges::find_if(clues.outputs, is_stack_of_maps);
    layout.prototypes = prototypes.name;
    layout.mask_coefficients = prototypes.shape[1];
  } else if (const std::string shape(metadata_entry(clues.info, "kpt_shape")); !shape.empty()) {
    read_key_point_shape(shape, layout);
  } else {
    layout.is_rotated = task == "obb";
  }
}

/// Sets the form and the orientation. Returns false if the shape is not that of a YOLO.
bool choose_yolo_form(const HeadClues& clues, MatrixShape shape, YoloLayout& layout) {
  const auto choose = [&](Form form, bool is_transposed = false) {
    layout.form = form;
    layout.is_transposed = is_transposed;
    layout.columns = is_transposed ? shape.rows : shape.columns;
    return true;
  };
  if (is_rt_detr(clues.info)) return choose(Form::kQueries);
  const std::int64_t extra = layout.extra_columns();
  // Some versions record nms=True for a task whose export ignores it.
  const bool has_nms = metadata_entry(clues.info, "args").find("'nms': True") != std::string::npos &&
                       shape.columns == kFinalColumns + extra;
  if (has_nms || metadata_entry(clues.info, "end2end") == "True") return choose(Form::kFinal);

  const std::int64_t named = clues.class_count > 0 ? kBoxColumns + clues.class_count + extra : -2;
  // YOLOv5 and YOLOv7 have three anchors in each cell, and later models have one.
  const bool has_anchor_rows = shape.rows % 3 == 0 && is_cell_count(shape.rows / 3, clues.frame);
  if (is_cell_count(shape.columns, clues.frame) && shape.rows > kBoxColumns && shape.columns != named + 1 &&
      (shape.rows == named || shape.rows < shape.columns))
    return choose(Form::kScores, true);
  if (shape.columns <= kBoxColumns) return shape.rows == named && choose(Form::kScores, true);
  if (has_anchor_rows) return choose(shape.columns == named ? Form::kScores : Form::kObjectness);
  const bool has_cell_rows = is_cell_count(shape.rows, clues.frame);
  if (shape.rows == named && !has_cell_rows) return choose(Form::kScores, true);
  if (shape.columns == kFinalColumns + extra && shape.rows <= kMostFinalBoxes && !has_cell_rows)
    return choose(Form::kFinal);
  if (shape.columns == named) return choose(Form::kScores);
  if (shape.columns == named + 1) return choose(Form::kObjectness);
  if (has_cell_rows && clues.class_count == 0) {
    fail_input(
        "its output '{}' has {} numbers for each box, which may be {} classes, or {} and the chance of an object; "
        "name the classes with --classes",
        layout.output, shape.columns, shape.columns - kBoxColumns - extra, shape.columns - kBoxColumns - extra - 1);
  }
  return has_cell_rows && choose(Form::kScores);
}

/// Shares out the columns that remain between the classes and any key points.
void count_yolo_classes(const HeadClues& clues, const std::string& task, YoloLayout& layout) {
  const bool is_final =
      layout.form == Form::kFinal || (layout.form == Form::kQueries && layout.columns == kFinalColumns);
  const std::int64_t leading = is_final ? kFinalColumns : kBoxColumns + (layout.form == Form::kObjectness ? 1 : 0);
  std::int64_t spare = layout.columns - leading - layout.extra_columns();
  const std::int64_t of_points = spare - (is_final ? 0 : clues.class_count);
  if (layout.extra_columns() == 0 && (task == "pose" || (task.empty() && clues.class_count > 0))) {
    if (of_points == kCocoKeyPoints * 3) {
      layout.key_points = kCocoKeyPoints;
      layout.key_point_width = 3;
      spare -= of_points;
    } else if (task == "pose") {
      fail("its metadata has no kpt_shape, so its key points cannot be read");
    }
  }
  if (is_final ? spare != 0 : spare < 1) {
    fail("its output '{}' has {} numbers for each box; expected {}{}", layout.output, layout.columns,
         is_final ? "" : "more than ", leading + layout.extra_columns());
  }
  layout.classes = spare;
}

}  // namespace

std::optional<YoloLayout> YoloLayout::of(const HeadClues& clues) {
  const std::string task(is_ultralytics(clues.info) ? metadata_entry(clues.info, "task") : "");
  if (!task.empty() && task != "detect" && task != "segment" && task != "pose" && task != "obb") return std::nullopt;
  const auto is_table = [](const Feature& output) {
    return output.kind == FeatureKind::kArray && output.shape.size() <= 3 && MatrixShape::of(output.shape);
  };
  if (std::ranges::count_if(clues.outputs, is_table) != 1) return std::nullopt;
  const Feature& output = *std::ranges::find_if(clues.outputs, is_table);
  const MatrixShape shape = MatrixShape::of(output.shape).value_or(MatrixShape());
  // A classifier's scores, and a map of the frame's size, can have any number of columns.
  if (task.empty() && (shape.rows == 1 || Size{shape.columns, shape.rows} == clues.frame)) return std::nullopt;

  YoloLayout layout{.output = output.name, .is_inferred = task.empty()};
  find_extra_columns(clues, task, layout);
  if (!choose_yolo_form(clues, shape, layout)) {
    if (task.empty()) return std::nullopt;
    fail("its output '{}' has the shape {}, which does not suit the task '{}' with {} classes", output.name,
         output.shape, task, clues.class_count);
  }
  count_yolo_classes(clues, task, layout);
  return layout;
}

}  // namespace milrun::tasks
