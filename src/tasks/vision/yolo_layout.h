// Where the boxes, scores and further values lie in the output of a YOLO or RT-DETR export.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tasks/vision/detector_head.h"

namespace milrun::tasks {

/// A box has four coordinates, then what its `form` says, then its mask's coefficients, key points or angle.
struct YoloLayout {
  enum class Form : std::uint8_t {
    kScores,      ///< A score for each class, as from YOLOv8 on.
    kObjectness,  ///< The chance of an object, then a score for each class, as in YOLOv5 to YOLOv7.
    kFinal,       ///< A score and a class. The model has chosen the boxes, and gives their corners unless rotated.
    kQueries,     ///< RT-DETR's score and class, or in older exports a score for each class.
  };

  /// Empty for any other model. It throws if the model is a YOLO whose metadata and shapes leave this unclear.
  static std::optional<YoloLayout> of(const HeadClues& clues);

  std::int64_t extra_columns() const { return mask_coefficients + key_points * key_point_width + (is_rotated ? 1 : 0); }

  std::string output;
  Form form = Form::kScores;
  bool is_transposed = false;  ///< Each box is a column of the output.
  std::int64_t columns = 0;    ///< For each box.
  std::int64_t classes = 0;    ///< 0 if only names could tell.
  std::string prototypes;      ///< The output of which each mask is a weighted sum.
  std::int64_t mask_coefficients = 0;
  std::int64_t key_points = 0;
  std::int64_t key_point_width = 0;  ///< 3 if a point has a score, and else 2.
  bool is_rotated = false;
  /// No metadata confirms the layout, so each call checks that the values suit it.
  bool is_inferred = false;
};

}  // namespace milrun::tasks
