// Finds the speech in a recording, with a Silero model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "milrun/model.h"
#include "tasks/audio/source.h"

namespace milrun::tasks {

/// Times are in seconds.
struct VadOptions {
  /// Speech starts at this probability, and ends 0.15 below it. The default depends on the model's hop.
  std::optional<double> threshold;
  double min_speech = 0.15;
  double min_silence = 0.75;
  double max_speech = 14;  ///< May be infinite.
  double padding = 0.1;
  bool keep_probabilities = false;

  /// Throws if they make no sense.
  void check() const;
};

struct SpeechSpan {
  double start = 0;
  double end = 0;
};

struct VoiceActivity {
  double duration = 0;
  double step = 0;  ///< The seconds that each probability covers.
  std::vector<SpeechSpan> segments;
  std::vector<float> probabilities;  ///< Only if asked for.
};

/// It is immutable: any number of threads may call it.
class VoiceDetector {
 public:
  /// `name` is a model, or a folder or repository that holds the published one.
  VoiceDetector(const std::string& name, const Options& options);

  /// `cancelled` is as in CallOptions, and is asked once a hop.
  VoiceActivity detect(AudioSource& audio, const VadOptions& options = {},
                       const std::function<bool()>& cancelled = {}) const;

 private:
  std::filesystem::path path_;
  Model model_;
  std::int64_t hop_ = 0;  ///< The new samples in each call.
};

}  // namespace milrun::tasks
