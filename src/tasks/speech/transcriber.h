// Speech to text, whichever family of models a bundle holds.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "milrun/model.h"
#include "tasks/audio/source.h"
#include "tasks/hub/resolve.h"
#include "tasks/speech/transcript.h"

namespace milrun::tasks {

enum class Timestamps : std::uint8_t {
  kAuto,     ///< kSegment if the model offers it, else kNone.
  kNone,     ///< A segment may be a whole chunk of audio, as the model was given it.
  kSegment,  ///< A segment is about a sentence.
  kWord,     ///< Segments have their words too.
};

/// Reads "auto", "none", "segment" or "word".
Timestamps parse_timestamps(std::string_view name);

struct TranscribeOptions {
  std::string language;  ///< A code or an English name. Empty leaves it to the model.
  std::string prompt;    ///< Text that the audio follows or is about, such as the spelling of names.
  bool translate = false;
  Timestamps timestamps = Timestamps::kAuto;
  /// Decodes once, at this temperature; 0 is greedy. By default, Whisper starts at 0 and retries poor windows hotter.
  std::optional<double> temperature;
  /// Decodes as the model's reference code does: pauses are not skipped, and hallucinations are not filtered out.
  bool reference_decoding = false;
  /// As in CallOptions.
  std::function<bool()> cancelled;
  /// Gets each segment as soon as it is known, on the calling thread.
  std::function<void(const Segment&)> on_segment;
};

/// What a bundle can do.
struct SpeechOffers {
  std::string family;                  ///< Such as "WhisperKit".
  std::vector<std::string> languages;  ///< The codes that may be chosen.
  bool prompt = false;
  bool translation = false;
  bool segment_times = false;
  bool word_times = false;
  bool sampling = false;
};

/// It is immutable: any number of threads may call it.
class Transcriber {
 public:
  virtual ~Transcriber() = default;

  const SpeechOffers& offers() const { return offers_; }

  /// Throws Error::Kind::kInput for an option that this bundle does not offer. `transcribe` does so too.
  virtual void check(const TranscribeOptions& options) const;

  /// Reads `audio` to its end, and holds only a few windows of it at a time.
  Transcript transcribe(AudioSource& audio, const TranscribeOptions& options = {}) const;

 protected:
  struct RunSummary {
    std::string language;  ///< A code, or empty.
    double duration = 0;
  };

  /// A family implements this. `options` have passed `check`; `language` is a code or empty, and `timestamps` is not
  /// kAuto. Segments go to `emit` in order. Their texts are joined as they are, so one that begins a word begins with a
  /// space. The caller trims segments and words, repairs their UTF-8, drops empty ones and keeps times within the
  /// duration.
  virtual RunSummary run(AudioSource& audio, const TranscribeOptions& options,
                         FunctionRef<void(Segment)> emit) const = 0;

  SpeechOffers offers_;  ///< A family's constructor fills it in.
};

struct SpeechBundle {
  ModelFolder folder;
  Options options;        ///< For each of its models.
  std::string tokenizer;  ///< As given to --tokenizer. Empty looks beside the bundle, and else fetches it.

  /// STEM.mlmodelc or STEM.mlpackage in the folder, if there is one.
  std::optional<std::string> find(std::string_view stem) const;
  /// Fetches and opens what `find` gives. Throws if there is none, or if it lacks one of these inputs or outputs.
  Model open(std::string_view stem, const std::vector<std::string>& inputs,
             const std::vector<std::string>& outputs) const;
};

}  // namespace milrun::tasks
