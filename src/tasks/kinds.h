// The kinds of task, as the command, Python and the server reach them. Each kind is a struct that holds its settings,
// declares the options that set them, and opens its pipeline. kinds.cpp has the options and the table.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tasks/audio/embedder.h"
#include "tasks/audio/vad.h"
#include "tasks/language/generator.h"
#include "tasks/option.h"
#include "tasks/speech/transcriber.h"
#include "tasks/text/classifier.h"
#include "tasks/text/embedder.h"
#include "tasks/text/phonemizer.h"
#include "tasks/vision/classifier.h"
#include "tasks/vision/detector.h"
#include "tasks/vision/embedder.h"

namespace milrun::tasks {

/// Copies share the pipeline, so a caller that has call options of its own sets them in a copy.
struct Task {
  virtual ~Task() = default;

  /// The options that `open` reads. Each list is bound to this object's fields.
  virtual OptionList open_options() = 0;
  /// The options that may differ from call to call.
  virtual OptionList call_options() { return {}; }
  /// Loads the model, and sets `pipeline`.
  virtual void open() = 0;

  std::string model;  ///< A path or an "hf:" name.
  Options model_options;
  /// The model with those options, if it is open already. The server's tasks share it.
  std::optional<Model> loaded;
};

struct TranscribeTask : Task {
  OptionList open_options() override;
  OptionList call_options() override;
  void open() override;

  std::string tokenizer;
  TranscribeOptions call;
  std::shared_ptr<const Transcriber> pipeline;
};

struct VadTask : Task {
  OptionList open_options() override;
  OptionList call_options() override;
  void open() override;

  VadOptions call;
  std::shared_ptr<const VoiceDetector> pipeline;
};

struct EmbedAudioTask : Task {
  /// Whether the folder's model takes features or samples. This fetches no weights.
  static bool fits(const ModelFolder& folder);
  OptionList open_options() override;
  void open() override;

  AudioEmbedderOptions embedding;
  std::shared_ptr<const AudioEmbedder> pipeline;
};

struct EmbedTextTask : Task {
  OptionList open_options() override;
  void open() override;

  TextBundle bundle;
  TextEmbedderOptions embedding;
  std::shared_ptr<const TextEmbedder> pipeline;
};

struct ClassifyTask : Task {
  OptionList open_options() override;
  OptionList call_options() override;
  void open() override;

  TextBundle bundle;
  Strings classes;
  ZeroShot call;
  std::shared_ptr<const TextClassifier> pipeline;
};

struct ClassifyImageTask : Task {
  OptionList open_options() override;
  OptionList call_options() override;
  void open() override;

  PhotoOptions photo;
  Strings classes;
  std::optional<std::int64_t> top;  ///< How many scores a result shows. See `shown_scores`.
  std::shared_ptr<const ImageClassifier> pipeline;
};

struct DetectTask : Task {
  OptionList open_options() override;
  OptionList call_options() override;
  void open() override;

  PhotoOptions photo;
  Strings classes;
  std::string map;
  DetectOptions call;
  std::shared_ptr<const Detector> pipeline;
};

struct EmbedImageTask : Task {
  OptionList open_options() override;
  void open() override;

  PhotoOptions photo;
  ImageEmbedderOptions embedding;
  std::shared_ptr<const ImageEmbedder> pipeline;
};

struct PhonemizeTask : Task {
  OptionList open_options() override;
  OptionList call_options() override;
  void open() override;

  TextBundle bundle;
  PhonemizeOptions call;
  std::shared_ptr<const Phonemizer> pipeline;
};

struct GenerateTask : Task {
  OptionList open_options() override;
  OptionList call_options() override;
  void open() override;

  std::string tokenizer;
  std::string tokenizer_class;
  GenerateOptions call;
  std::shared_ptr<const TextGenerator> pipeline;
};

struct TaskKind {
  std::string_view name;
  std::unique_ptr<Task> (*make)();
  /// Tells a model that may be of this kind without its weights. It is null if the user has to say what a model is for.
  bool (*fits)(const ModelFolder& folder) = nullptr;
  /// Whether `fits` also takes many models of other kinds, so that only `open` can tell.
  bool fits_loosely = false;
  /// Whether `fits` takes a folder of several models. Otherwise it takes one model.
  bool is_bundle = false;
  /// What the server's route for this kind returns, such as "embeddings". It is empty if there is no route.
  std::string_view serves;
};

std::span<const TaskKind> task_kinds();

/// How a photo is prepared, then the function, the precision, the device and the threads.
OptionList photo_options(PhotoOptions& photo, Options& options);

// Options that the commands without a task have too.
Option function_option(Options& options, std::string help = "A function other than the model's default");
Option precision_option(Options& options);
Option device_option(Options& options);
Option threads_option(Options& options);
Option scaling_option(std::string& scaling, std::string help);
Option seed_option(std::uint64_t& seed, std::string help);

}  // namespace milrun::tasks
