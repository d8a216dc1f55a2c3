#include "tasks/speech/transcriber.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "tasks/speech/languages.h"
#include "tasks/speech/transcript.h"

namespace milrun::tasks {
namespace {

void check_language(const SpeechOffers& offers, const std::string& language) {
  if (offers.languages.empty()) fail_input("this {} bundle offers no choice of language", offers.family);
  if (std::ranges::find(offers.languages, language_code(language)) != offers.languages.end()) return;
  std::vector<std::string> codes = offers.languages;
  std::ranges::sort(codes);
  std::string list;
  for (const std::string& code : codes) list += (list.empty() ? "" : ", ") + code;
  fail_input("this {} bundle does not know the language '{}'; it takes {}", offers.family, language, list);
}

/// Moves a span to lie between `earliest` and `latest`.
template <class Span>
void clamp_times(Span& span, double earliest, double latest) {
  span.start = std::min(std::max(span.start, earliest), latest);
  span.end = std::min(std::max(span.end, span.start), latest);
}

void require_features(const std::string& model, std::string_view kind, const std::vector<Feature>& features,
                      const std::vector<std::string>& required) {
  std::vector<std::string> names;
  names.reserve(features.size());
  for (const Feature& feature : features) names.push_back(feature.name);
  for (const std::string& name : required) {
    if (std::ranges::find(names, name) != names.end()) continue;
    fail("{} has no {} '{}', which this kind of bundle needs; it has {}", model, kind, name, quoted_list(names));
  }
}

}  // namespace

Timestamps parse_timestamps(std::string_view name) {
  if (name == "auto") return Timestamps::kAuto;
  if (name == "none") return Timestamps::kNone;
  if (name == "segment") return Timestamps::kSegment;
  if (name == "word") return Timestamps::kWord;
  fail_input("timestamps are 'auto', 'none', 'segment' or 'word', not '{}'", name);
}

void Transcriber::check(const TranscribeOptions& options) const {
  const auto require = [&](bool is_asked, bool is_offered, std::string_view what) {
    if (is_asked && !is_offered) fail_input("this {} bundle does not offer {}", offers_.family, what);
  };
  if (!options.language.empty()) check_language(offers_, options.language);
  require(!options.prompt.empty(), offers_.prompt, "a prompt");
  require(options.translate, offers_.translation, "translation");
  require(options.timestamps == Timestamps::kSegment, offers_.segment_times, "timestamps");
  require(options.timestamps == Timestamps::kWord, offers_.word_times, "word timestamps");
  const double temperature = options.temperature.value_or(0);
  if (!(temperature >= 0 && temperature <= 2)) fail_input("the temperature is {}, not from 0 to 2", temperature);
  require(temperature > 0, offers_.sampling, "a temperature above 0");
}

Transcript Transcriber::transcribe(AudioSource& audio, const TranscribeOptions& options) const {
  check(options);
  TranscribeOptions resolved = options;
  resolved.language = language_code(options.language);
  if (options.timestamps == Timestamps::kAuto) {
    resolved.timestamps = offers_.segment_times ? Timestamps::kSegment : Timestamps::kNone;
  }

  Transcript transcript;
  RunSummary summary = run(audio, resolved, [&](Segment segment) {
    transcript.text += segment.text;
    segment.text = one_line(segment.text);
    if (segment.text.empty()) return;
    if (resolved.timestamps != Timestamps::kWord) segment.words = std::vector<SpokenWord>();
    for (SpokenWord& word : segment.words) word.text = one_line(word.text);
    std::erase_if(segment.words, [](const SpokenWord& word) { return word.text.empty(); });
    if (options.on_segment) options.on_segment(segment);
    transcript.segments.push_back(std::move(segment));
  });
  transcript.text = one_line(transcript.text);
  transcript.language = std::move(summary.language);
  transcript.duration = summary.duration;
  double earliest = 0;
  for (Segment& segment : transcript.segments) {
    clamp_times(segment, earliest, transcript.duration);
    earliest = segment.end;
    for (SpokenWord& word : segment.words) clamp_times(word, segment.start, segment.end);
  }
  return transcript;
}

std::optional<std::string> SpeechBundle::find(std::string_view stem) const {
  for (const std::string_view extension : {".mlmodelc", ".mlpackage"}) {
    std::string path = fmt::format("{}{}", stem, extension);
    if (folder.has(path)) return path;
  }
  return std::nullopt;
}

Model SpeechBundle::open(std::string_view stem, const std::vector<std::string>& inputs,
                         const std::vector<std::string>& outputs) const {
  const std::optional<std::string> path = find(stem);
  if (!path) fail("{} has no {}.mlmodelc, which this kind of bundle needs", folder.name_of(), stem);
  Model model(folder.fetch(*path), options);
  require_features(folder.name_of(*path), "input", model.function().inputs, inputs);
  require_features(folder.name_of(*path), "output", model.function().outputs, outputs);
  return model;
}

}  // namespace milrun::tasks
