#include "tasks/audio/preprocessor.h"

#include "core/error.h"
#include "core/json.h"
#include "core/place.h"
#include "tasks/audio/source.h"
#include "tasks/text/sentence_config.h"

namespace milrun::tasks {
namespace {

constexpr std::string_view kAskForFrontEnd =
    "set --front-end to the one that the model was trained with: kaldi, whisper, parakeet, samples, or "
    "samples,normalize=mean-deviation";

/// The defaults are those of each class. Dither is left out, as it is random noise.
std::string to_front_end(const JsonView& settings) {
  if (const std::int64_t rate = settings["sampling_rate"].integer_or(kSampleRate); rate != kSampleRate)
    fail_input("the model takes {} samples a second, and milrun gives only {}", rate, kSampleRate);
  const std::string_view type = settings["feature_extractor_type"].text_or("");
  // Early files name no class. A feature size of 1 means that the model takes samples.
  if (type == "Wav2Vec2FeatureExtractor" || (type.empty() && settings["feature_size"].integer_or(0) == 1))
    return std::string(settings["do_normalize"].flag_or(true) ? kNormalizedSamples : kPlainSamples);

  const auto sizes = [&](std::int64_t window, std::int64_t fft) {
    return fmt::format("bands={},hop={},window={},fft={}", settings["feature_size"].integer_or(80),
                       settings["hop_length"].integer_or(160), window, fft);
  };
  if (type == "WhisperFeatureExtractor") {
    const std::int64_t fft = settings["n_fft"].integer_or(400);
    return "whisper," + sizes(fft, fft);
  }
  if (type == "ParakeetFeatureExtractor") {
    std::string text = "parakeet," + sizes(settings["win_length"].integer_or(400), settings["n_fft"].integer_or(512));
    for (const JsonView& member : settings.members()) {  // Here null means none, and not the default.
      if (member.key() == "preemphasis")
        text += fmt::format(",preemphasis={}", member.is_null() ? "0" : member.digits());
    }
    return text;
  }
  fail_input("milrun does not know the feature extractor '{}'; {}", type, kAskForFrontEnd);
}

std::string to_pooling(const JsonView& settings) {
  const std::vector<std::string_view> modes = pooling_names(settings);
  if (modes.size() == 1 && (modes[0] == "mean" || modes[0] == "max")) return std::string(modes[0]);
  fail_input("audio is pooled only by the mean or the maximum; to use one of those instead, choose a --pooling");
}

}  // namespace

std::string configured_front_end(const std::vector<ModelFolder>& folders) {
  for (const ModelFolder& folder : folders) {
    // transformers 5 nests the settings in those of the processor.
    for (const std::string file : {"processor_config.json", "preprocessor_config.json"}) {
      if (!folder.has(file)) continue;
      const JsonDocument document = JsonDocument::read(folder.fetch(file));
      const JsonView settings = file == "processor_config.json" ? document["feature_extractor"] : document.root();
      if (!settings.is_null()) return at_place(folder.name_of(file), [&] { return to_front_end(settings); });
    }
  }
  fail_input("no preprocessor_config.json beside it says how its audio is prepared; {}", kAskForFrontEnd);
}

std::string configured_pooling(const std::vector<ModelFolder>& folders) {
  const std::string file = "1_Pooling/config.json";
  for (const ModelFolder& folder : folders) {
    if (!folder.has(file)) continue;
    const JsonDocument document = JsonDocument::read(folder.fetch(file));
    return at_place(folder.name_of(file), [&] { return to_pooling(document.root()); });
  }
  return "";
}

}  // namespace milrun::tasks
