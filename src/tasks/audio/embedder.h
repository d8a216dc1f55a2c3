// From a recording to one vector. The model's interface shows whether it takes samples or mel features, and which axis
// is time. The model runs on one window after another, and its outputs are pooled.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "milrun/model.h"
#include "tasks/audio/mel.h"
#include "tasks/audio/source.h"
#include "tasks/hub/resolve.h"

namespace milrun::tasks {

struct AudioEmbedderOptions {
  /// As MelOptions::parse reads it, or "samples". If it is empty, the model's files must settle it.
  std::string front_end;
  std::string pooling;  ///< Over time: "mean" or "max". If it is empty, the model's files or its output must settle it.
  bool normalize = true;
};

struct AudioEmbedding {
  std::vector<float> values;
  double duration = 0;
};

/// It is immutable: any number of threads may call it.
class AudioEmbedder {
 public:
  /// `name` is a model or its folder. It takes features or samples, and perhaps their length.
  AudioEmbedder(const std::string& name, const Options& model_options, AudioEmbedderOptions options);

  /// Runs the model on one window after another, and pools what comes from real audio.
  AudioEmbedding embed(AudioSource& source, const std::function<bool()>& cancelled = {}) const;

 private:
  class Pool;

  AudioEmbedder(std::string name, const ModelFolder& bundle, const Options& model_options,
                AudioEmbedderOptions options);

  /// `folders` may hold the model's settings.
  void choose_inputs(const std::vector<ModelFolder>& folders);
  void choose_front_end(const Feature& input);
  void choose_output(const std::vector<ModelFolder>& folders);
  /// A length along the input's time axis counts frames, or samples where there is no front end.
  std::int64_t samples_for(std::int64_t length) const;
  std::int64_t length_of(std::int64_t samples) const;
  /// `seen` is the number of samples at its start that overlap the previous window.
  void add_window(std::span<const float> samples, std::int64_t seen, Pool& pool, const CallOptions& call) const;

  std::string name_;
  Model model_;
  AudioEmbedderOptions options_;
  std::optional<MelFrontEnd> front_end_;
  std::string input_;
  std::string length_input_;
  std::string output_;
  std::vector<std::int64_t> shape_;  ///< Of the input, for a whole window.
  std::size_t time_axis_ = 0;
  std::int64_t least_length_ = 0;
  bool bands_come_first_ = false;
  bool output_time_comes_last_ = false;
};

}  // namespace milrun::tasks
