// What the outputs of a detector mean. Each family of detectors has a head, which finds the boxes in them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/vision/detection.h"
#include "tasks/vision/photo_model.h"
#include "tasks/vision/suppression.h"

namespace milrun::tasks {

/// What is known about a model when its head is chosen.
struct HeadClues {
  const ModelInfo& info;
  const FunctionInfo& function;
  std::vector<Feature> outputs;  ///< Those of the function, perhaps with the shapes that a call gave.
  Size frame;
  std::int64_t class_count = 0;  ///< 0 if nothing names the classes.
};

/// The last two axes of an output, whose others have one element. An axis that is known only after a call is -1.
struct MatrixShape {
  static std::optional<MatrixShape> of(const std::vector<std::int64_t>& shape);

  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

/// Such an output as floats.
class OutputMatrix {
 public:
  /// Throws unless it has this many columns, or any number for -1, and some row starts with a finite number.
  OutputMatrix(const TensorMap& outputs, std::string_view name, std::int64_t columns, bool is_transposed = false);

  std::int64_t rows() const { return shape_.rows; }
  std::int64_t columns() const { return shape_.columns; }
  float at(std::int64_t row, std::int64_t column) const {
    return static_cast<const float*>(values_.data())[row * row_stride_ + column * column_stride_];
  }
  /// Among `count` columns from `first`, the place of the row's greatest number. A NaN is never the greatest.
  std::int64_t best_of(std::int64_t row, std::int64_t first, std::int64_t count) const;
  /// A box whose centre and size are the first four columns, in units of `scale` pixels.
  Proposal centred_box(std::int64_t row, Size scale) const;
  /// The greatest finite number in the first two columns, or 0.
  float farthest_centre() const;

 private:
  Tensor values_;
  MatrixShape shape_;
  std::int64_t row_stride_ = 0;
  std::int64_t column_stride_ = 1;
};

/// Any number of threads may use it.
class DetectorHead {
 public:
  virtual ~DetectorHead() = default;

  /// The boxes whose scores are greater than `min_score`.
  virtual std::vector<Proposal> propose(const PhotoCall& call, float min_score) const = 0;
  /// Gives `found`, which has an entry for each of `kept`, its masks or key points. It may remove entries.
  virtual void add_details(const PhotoCall& /*call*/, const std::vector<Proposal>& /*kept*/,
                           std::vector<Detection>& /*found*/, const std::function<bool()>& /*cancelled*/) const {}

  std::int64_t class_count = 0;  ///< 0 if the outputs do not show it.
  Detection blank;               ///< As Detector::blank_detection.
  // What the model's own library does.
  double min_score = 0;
  Suppression suppression;
};

// Each of these gives null for a model of another family. It throws if the model is of its own, but is unclear.

/// One output of scores and one of boxes, as a suppression stage gives or takes them.
std::unique_ptr<DetectorHead> find_confidence_head(const HeadClues& clues);
/// The `logits` and `pred_boxes` of transformers' detectors.
std::unique_ptr<DetectorHead> find_detr_head(const HeadClues& clues);
/// One output that has both boxes and scores.
std::unique_ptr<DetectorHead> find_yolo_head(const HeadClues& clues);

// The defaults of `yolo predict`.
inline constexpr double kYoloMinScore = 0.25;
inline constexpr double kYoloIou = 0.7;
inline constexpr std::int64_t kYoloMaxDetections = 300;

}  // namespace milrun::tasks
