// Turns photos into a model's input, in the way that the model expects.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "milrun/model.h"
#include "tasks/hub/resolve.h"
#include "tasks/image/framing.h"
#include "tasks/image/photo.h"

namespace milrun::tasks {

/// What the user chose. Whatever is left empty is as the model expects.
struct PhotoOptions {
  std::string scaling;
  std::string interpolation;
  std::optional<double> crop_fraction;
};

/// Whether the model's metadata is that of an Ultralytics export.
bool is_ultralytics(const ModelInfo& info);

struct FramedPhoto {
  Tensor tensor;
  Placement placement;
};

/// Any number of threads may use it.
class PhotoInput {
 public:
  /// Whether the function has an image input, or an array of that shape whose normalization the model's metadata or
  /// files give. `model` is the model itself, and its settings files lie beside it.
  static bool fits(const ModelFolder& model, const ModelInfo& info, const FunctionInfo& function);

  /// The options come first, then the model's settings files, then Ultralytics' habits if it is theirs. Otherwise a
  /// model whose outputs are all vectors gets a centre crop, and any other the whole photo, stretched.
  PhotoInput(const ModelFolder& model, const ModelInfo& info, const FunctionInfo& function,
             const PhotoOptions& options);

  const Feature& feature() const { return feature_; }
  const Framing& framing() const { return framing_; }

  FramedPhoto prepare(const Photo& photo) const;

 private:
  Feature feature_;
  Framing framing_;
};

}  // namespace milrun::tasks
