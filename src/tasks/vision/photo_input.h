// Turns photos into a model's input, in the way that the model expects.
#pragma once

#include <optional>
#include <string>

#include "milrun/model.h"
#include "tasks/hub/resolve.h"
#include "tasks/image/framing.h"
#include "tasks/image/photo.h"
#include "tasks/vision/preprocessing.h"

namespace milrun::tasks {

/// What the user chose. Whatever is left empty is as the model expects.
struct PhotoOptions {
  std::string scaling;
  std::string interpolation;
  std::optional<double> crop_fraction;
  bool drafts = false;
  /// The detector sets this if the outputs are a YOLO's, which wants a letterbox even if no metadata says so.
  bool is_yolo = false;
};

/// The default size of the photo, for a model that may not be loaded yet. It throws if any size that the function
/// declares is past the limits, so the caller may compute with them.
Size declared_frame(const FunctionInfo& function);

struct FramedPhoto {
  Tensor tensor;
  Placement placement;
};

/// Any number of threads may use it.
class PhotoInput {
 public:
  /// Whether the function has an image input, or an array of three channels that may be one. The constructor refuses
  /// such an array unless the model's metadata or files say how it is normalized.
  static bool fits(const FunctionInfo& function);

  /// `model` is the model itself, and its settings files lie beside it.
  /// The options come first, then `declared_preprocessing`, and then the task's `usual` scaling. Without that, a model
  /// whose outputs are all vectors gets a centre crop, and any other the whole photo, stretched.
  PhotoInput(const ModelFolder& model, const ModelInfo& info, const FunctionInfo& function, const PhotoOptions& options,
             std::optional<Scaling> usual = {});

  const Feature& feature() const { return feature_; }
  const Framing& framing() const { return preprocessing_.framing; }

  FramedPhoto prepare(const Photo& photo) const;

 private:
  Placement placement_of(Size photo, const Framing& framing) const;
  Tensor to_input(const Image& image) const;

  Feature feature_;
  Size size_;
  Preprocessing preprocessing_;
  double chosen_crop_fraction_ = 1;  ///< What goes with a scaling that the user chose.
};

}  // namespace milrun::tasks
