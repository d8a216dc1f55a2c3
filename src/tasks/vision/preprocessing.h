// How a model's own library prepares a photo, as the model's metadata or the settings files beside it say.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "milrun/info.h"
#include "tasks/hub/resolve.h"
#include "tasks/image/framing.h"

namespace milrun::tasks {

inline constexpr double kLeastCropFraction = 0.1;

/// An array's element is (level * scale - mean) / deviation. An image input does this inside the model.
struct Normalization {
  double scale = 1.0 / 255;
  std::array<double, 3> mean = {0, 0, 0};
  std::array<double, 3> deviation = {1, 1, 1};
  bool is_bgr = false;
};

struct Preprocessing {
  Framing framing;
  std::optional<Normalization> normalization;
  std::optional<Size> size;  ///< That at which the model was trained, for a flexible input.
  /// If positive, a flexible input gets a border that is only as wide as makes its size a multiple of this.
  std::int64_t stride = 0;
};

/// Whether the model's metadata is that of an Ultralytics export.
bool is_ultralytics(const ModelInfo& info);
bool is_rt_detr(const ModelInfo& info);

/// Ultralytics' letterbox, and its levels from 0 to 1.
Preprocessing yolo_preprocessing();

/// From Ultralytics' metadata, transformers' preprocessor_config.json or timm's config.json. `model` is the model
/// itself.
std::optional<Preprocessing> declared_preprocessing(const ModelFolder& model, const ModelInfo& info);

}  // namespace milrun::tasks
