// milrun transcribe
#include "cli/transcribe.h"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "cli/batch/batch.h"
#include "cli/grammar.h"
#include "cli/print.h"
#include "core/error.h"
#include "tasks/audio/extensions.h"
#include "tasks/speech/transcriber.h"

namespace milrun::cli {
namespace {

struct TranscribeArguments {
  std::string bundle;
  std::string tokenizer;
  Options model_options;
  tasks::TranscribeOptions options;
  std::vector<std::string> formats;
  BatchArguments batch;
};

std::vector<std::string> transcribe_item(const tasks::Transcriber& transcriber, const TranscribeArguments& arguments,
                                         const FileItem& item) {
  tasks::AudioSource audio = tasks::AudioSource::from_file(item.path);
  tasks::TranscribeOptions options = arguments.options;
  if (const double seconds = audio.expected_seconds().value_or(0); seconds > 0) {
    options.on_segment = [&item, seconds](const tasks::Segment& segment) {
      item.progress(std::min(segment.end / seconds, 1.0));
    };
  }
  const tasks::Transcript transcript = transcriber.transcribe(audio, options);
  if (transcript.segments.empty()) {
    print_message("note", fmt::format("{}: no speech in {:.2f} s of audio", audio.name(), transcript.duration));
  }
  std::vector<std::string> outputs;
  outputs.reserve(arguments.formats.size());
  for (const std::string& format : arguments.formats) {
    outputs.push_back(tasks::format_transcript(transcript, tasks::parse_transcript_format(format), item.path));
  }
  return outputs;
}

void transcribe(TranscribeArguments arguments) {
  std::vector<std::string>& formats = arguments.formats;
  if (formats.empty()) formats = {"text"};
  std::ranges::sort(formats);
  formats.erase(std::unique(formats.begin(), formats.end()), formats.end());
  if (formats.size() > 1 && (arguments.batch.output.empty() || arguments.batch.output == "-")) {
    throw CLI::ValidationError("several formats need -o DIR");
  }
  std::vector<std::string> extensions = formats;
  std::ranges::replace(extensions, std::string("text"), std::string("txt"));
  const FileBatch batch(arguments.batch, tasks::audio_extensions(), extensions);

  const std::unique_ptr<tasks::Transcriber> transcriber =
      tasks::open_transcriber({tasks::ModelFolder(arguments.bundle), arguments.model_options, arguments.tokenizer});
  transcriber->check(arguments.options);
  const auto has_cues = [](const std::string& format) { return format == "srt" || format == "vtt"; };
  if (!transcriber->offers().segment_times && std::ranges::any_of(formats, has_cues)) {
    print_message("note", fmt::format("{} has no timestamps, so each cue is a whole piece of the audio",
                                      transcriber->offers().family));
  }
  batch.run([&](const FileItem& item) { return transcribe_item(*transcriber, arguments, item); });
}

}  // namespace

void add_transcribe(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("transcribe", "Turn speech into text");
  const auto arguments = std::make_shared<TranscribeArguments>();
  tasks::TranscribeOptions& options = arguments->options;
  not_empty(command.add_option("BUNDLE", arguments->bundle, "The folder of a WhisperKit, Parakeet or Qwen3-ASR bundle"))
      ->required()
      ->type_name("");
  add_items(command, arguments->batch, "AUDIO", "Files or folders; '-' is stdin");
  CLI::Option* format = command.add_option(
      "--format", arguments->formats, "text (the default), json, srt or vtt; with -o also several, as in text,srt");
  format->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"text", "json", "srt", "vtt"}).description(""))
      ->type_name("FORMAT");
  command.add_flag_callback(
             "--json", [arguments] { arguments->formats = {"json"}; }, "The same as --format json")
      ->excludes(format);
  not_empty(command.add_option("--language", options.language, "A code or an English name (default: detect it)"))
      ->type_name("NAME");
  command.add_option("--prompt", options.prompt, "Text that guides the spelling and the style")->type_name("TEXT");
  command.add_flag("--translate", options.translate, "Write English, whatever is spoken");
  command
      .add_option_function<std::string>(
          "--timestamps", [&options](const std::string& name) { options.timestamps = tasks::parse_timestamps(name); },
          "auto (the default), none, segment or word")
      ->check(CLI::IsMember({"auto", "none", "segment", "word"}).description(""))
      ->type_name("KIND");
  command
      .add_option_function<double>(
          "--temperature", [&options](double value) { options.temperature = value; },
          "Decode once, at this temperature (default: 0, and Whisper retries poor results hotter)")
      ->check(CLI::Range(0.0, 2.0).description(""))
      ->type_name("T");
  command.add_flag("--reference-decoding", options.reference_decoding,
                   "Decode as the model's reference code does, pauses and noise too");
  not_empty(command.add_option("--tokenizer", arguments->tokenizer, "Default: the one beside the bundle, or fetch it"))
      ->type_name("PATH");
  add_model_options(command, arguments->model_options);
  add_file_batch_options(command, arguments->batch);
  command.callback([arguments] { transcribe(*arguments); });
}

}  // namespace milrun::cli
