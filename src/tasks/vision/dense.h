// Models that give a value for each pixel: semantic segmentation, mattes and depth.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/vision/detection.h"
#include "tasks/vision/photo_model.h"

namespace milrun::tasks {

/// The output of such a model, and its meaning. Any number of threads may use it.
class DenseOutput {
 public:
  enum class Kind : std::uint8_t { kClasses, kMatte, kDepth };

  /// Whether the function has an output that could be one. Some detectors do too, so ask this after ruling them out.
  static bool fits(const ModelInfo& info, const FunctionInfo& function);
  /// Whether the metadata says that it is such a model, or its one output is a map as large as the input.
  static bool is_certain(const ModelInfo& info, const FunctionInfo& function);

  /// `map` is the user's "classes", "matte" or "depth", or empty. `classes` may be empty too. This throws if the model
  /// has no such output.
  DenseOutput(const ModelInfo& info, const FunctionInfo& function, std::string_view map,
              std::vector<std::string> classes);

  bool is_depth() const { return kind_ == Kind::kDepth; }
  const std::vector<std::string>& classes() const { return classes_; }

  /// One detection for each class but the background, the largest first, or else the depth.
  Detections read(const PhotoCall& call) const;

 private:
  Detections read_map(const Tensor& tensor, const Placement& placement) const;
  void name_segments(Detections& detections) const;

  std::string output_;
  Kind kind_ = Kind::kClasses;
  bool kind_is_guessed_ = false;
  ColorLayout color_ = ColorLayout::kNone;
  bool has_logits_ = false;  ///< If not, the values of a matte tell.
  std::vector<std::string> classes_;
};

}  // namespace milrun::tasks
