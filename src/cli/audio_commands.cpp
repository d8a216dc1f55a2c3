// milrun transcribe and milrun vad, which write files of results for each recording.
#include <algorithm>
#include <cmath>
#include <memory>

#include "cli/batch/batch.h"
#include "cli/commands.h"
#include "cli/outputs/print.h"
#include "core/error.h"
#include "core/json.h"
#include "tasks/audio/extensions.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

struct TranscribeArguments {
  tasks::TranscribeTask task;
  Strings formats;
  BatchArguments batch;
};

struct VadArguments {
  tasks::VadTask task;
  bool json = false;
  BatchArguments batch;
};

Option audio_argument(BatchArguments& batch) {
  return items_argument(batch, "AUDIO", "Files or folders; '-' is stdin");
}

Strings transcribe_item(const TranscribeArguments& arguments, const FileItem& item) {
  tasks::AudioSource audio = tasks::AudioSource::from_file(item.path);
  tasks::TranscribeOptions options = arguments.task.call;
  if (const double seconds = audio.expected_seconds().value_or(0); seconds > 0) {
    options.on_segment = [&item, seconds](const tasks::Segment& segment) {
      item.progress(std::min(segment.end / seconds, 1.0));
    };
  }
  const tasks::Transcript transcript = arguments.task.pipeline->transcribe(audio, options);
  if (transcript.segments.empty()) {
    print_message("note", fmt::format("{}: no speech in {:.2f} s of audio", audio.name(), transcript.duration));
  }
  Strings outputs;
  outputs.reserve(arguments.formats.size());
  for (const std::string& format : arguments.formats) {
    outputs.push_back(tasks::format_transcript(transcript, tasks::parse_transcript_format(format), item.path));
  }
  return outputs;
}

void transcribe(TranscribeArguments& arguments, const Job& job) {
  Strings& formats = arguments.formats;
  if (formats.empty()) formats = {"text"};
  std::ranges::sort(formats);
  formats.erase(std::unique(formats.begin(), formats.end()), formats.end());
  if (formats.size() > 1 && (arguments.batch.output.empty() || arguments.batch.output == "-")) {
    throw UsageError("several formats need -o DIR");
  }
  Strings extensions = formats;
  std::ranges::replace(extensions, std::string("text"), std::string("txt"));
  const FileBatch batch(arguments.batch, tasks::audio_extensions(), extensions);

  arguments.task.open();
  const tasks::Transcriber& transcriber = *arguments.task.pipeline;
  transcriber.check(arguments.task.call);
  const auto has_cues = [](const std::string& format) { return format == "srt" || format == "vtt"; };
  if (!transcriber.offers().segment_times && std::ranges::any_of(formats, has_cues)) {
    print_message("note", fmt::format("{} has no timestamps, so each cue is a whole piece of the audio",
                                      transcriber.offers().family));
  }
  batch.run(job, [&](const FileItem& item) { return transcribe_item(arguments, item); });
}

std::string spans_text(const tasks::VoiceActivity& found) {
  std::string text;
  for (const tasks::SpeechSpan& span : found.segments) text += fmt::format("{:.3f}\t{:.3f}\n", span.start, span.end);
  return text;
}

std::string spans_json(const tasks::VoiceActivity& found, const std::string& path, bool with_probabilities) {
  JsonWriter json;
  json.begin_object().member("file", path).member("duration", found.duration);
  json.key("segments").array(found.segments, [&](const tasks::SpeechSpan& span) {
    json.begin_object().member("start", span.start).member("end", span.end).end_object();
  });
  if (with_probabilities) {
    json.member("step", found.step);
    json.key("probabilities").array(found.probabilities, [&](double chance) {
      json.value(std::round(chance * 1e4) / 1e4);
    });
  }
  return std::move(json.end_object()).text() + "\n";
}

void vad(VadArguments& arguments, const Job& job) {
  tasks::VadTask& task = arguments.task;
  check_usage([&] { task.call.check(); });
  const FileBatch batch(arguments.batch, tasks::audio_extensions(), {arguments.json ? "json" : "txt"});
  task.open();
  batch.run(job, [&](const FileItem& item) -> Strings {
    tasks::AudioSource audio = tasks::AudioSource::from_file(item.path);
    const double seconds = audio.expected_seconds().value_or(0);
    const tasks::VoiceActivity found = task.pipeline->detect(audio, task.call, [&] {
      if (const double done = tasks::seconds_of(audio.position()); done < seconds) item.progress(done / seconds);
      return false;
    });
    if (arguments.json) return {spans_json(found, item.path, task.call.keep_probabilities)};
    if (found.segments.empty()) {
      print_message("note", fmt::format("{}: no speech in {:.2f} s of audio", audio.name(), found.duration));
    }
    return {spans_text(found)};
  });
}

}  // namespace

Command transcribe_command() {
  const auto arguments = std::make_shared<TranscribeArguments>();
  auto& [task, formats, batch] = *arguments;
  const OptionList options = {
      model_argument(task.model, "The folder of a WhisperKit, Parakeet or Qwen3-ASR bundle", "BUNDLE"),
      audio_argument(batch),
      Option("format", &formats, "FORMAT", "text (the default), json, srt or vtt; with -o also several, as in text,srt",
             {.syntax = Syntax::kChoices, .choices = {"text", "json", "srt", "vtt"}, .changes_results = false}),
      Option("json", setter<bool>([arguments](bool) { arguments->formats = {"json"}; }), "",
             "The same as --format json", {.excludes = "format", .changes_results = false})};
  return {"transcribe", "Turn speech into text",
          options + task.call_options() + opening_options(task) + file_batch_options(batch),
          [arguments](const Job& job) { transcribe(*arguments, job); }};
}

Command vad_command() {
  const auto arguments = std::make_shared<VadArguments>();
  auto& [task, json, batch] = *arguments;
  const OptionList options = {model_argument(task.model, "A Silero model, of 32 ms or 256 ms"), audio_argument(batch),
                              json_option(json)};
  return {"vad", "Find the speech in recordings",
          options + task.call_options() + opening_options(task) + file_batch_options(batch),
          [arguments](const Job& job) { vad(*arguments, job); }};
}

}  // namespace milrun::cli
