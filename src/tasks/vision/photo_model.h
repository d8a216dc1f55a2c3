// A model that takes a photo, with what its metadata and settings files say about it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/json.h"
#include "tasks/vision/photo_input.h"

namespace milrun::tasks {

struct PhotoBundle {
  std::string name;  ///< A model, a folder that holds one, or an "hf:" name.
  Options options;
  PhotoOptions photo;
  std::optional<Model> loaded;  ///< The model with those options, if it is open already.
};

struct PhotoCall {
  TensorMap outputs;
  Placement placement;
};

/// By its name.
bool holds_boxes(const Feature& output);

/// The default one if there is none of that name, which loading the model reports.
const FunctionInfo& chosen_function(const ModelInfo& info, const std::string& name);

/// Any number of threads may use it.
class PhotoModel {
 public:
  /// Whether the folder's one model takes a photo. This fetches no weights.
  static bool fits(const ModelFolder& folder);
  /// The same for one of its functions. CLIP has one for photos and one for texts.
  static bool function_fits(const ModelFolder& folder, const std::string& function);

  /// `usual` is as for PhotoInput.
  explicit PhotoModel(const PhotoBundle& bundle, std::optional<Scaling> usual = {});

  /// The model's path, for messages.
  const std::string& name() const { return name_; }
  const Model& model() const { return model_; }
  const PhotoInput& input() const { return input_; }
  /// From the model's description, its metadata or the files beside it. Empty if nothing names the classes.
  std::vector<std::string> class_names() const;
  /// The config.json beside it. Its root is null if there is none.
  const JsonDocument& config() const { return config_; }
  /// Throws if a call needs more than a photo.
  void require_only_photo() const;

  /// `inputs` are the others, such as a detector's thresholds. `cancelled` is as in CallOptions.
  PhotoCall run(const Photo& photo, TensorMap inputs = {}, const std::function<bool()>& cancelled = {}) const;

 private:
  ModelFolder place_;
  std::string name_;
  Model model_;
  PhotoInput input_;
  JsonDocument config_;
};

}  // namespace milrun::tasks
