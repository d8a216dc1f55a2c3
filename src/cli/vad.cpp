// milrun vad
#include "cli/vad.h"

#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/batch/batch.h"
#include "cli/print.h"
#include "core/error.h"
#include "tasks/audio/extensions.h"
#include "tasks/audio/vad.h"

namespace milrun::cli {
namespace {

struct VadArguments {
  std::string model;
  Options model_options;
  tasks::VadOptions options;
  bool json = false;
  BatchArguments batch;
};

std::string to_text(const tasks::VoiceActivity& found) {
  std::string text;
  for (const tasks::SpeechSpan& span : found.segments) text += fmt::format("{:.3f}\t{:.3f}\n", span.start, span.end);
  return text;
}

std::string to_json(const tasks::VoiceActivity& found, const std::string& path, bool with_probabilities) {
  using Json = nlohmann::ordered_json;
  Json json{{"file", path}, {"duration", found.duration}, {"segments", Json::array()}};
  for (const tasks::SpeechSpan& span : found.segments)
    json["segments"].push_back({{"start", span.start}, {"end", span.end}});
  if (with_probabilities) {
    json["step"] = found.step;
    Json& list = json["probabilities"] = Json::array();
    for (const double probability : found.probabilities) list.push_back(std::round(probability * 1e4) / 1e4);
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

void vad(const VadArguments& arguments) {
  try {
    arguments.options.check();
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
  const FileBatch batch(arguments.batch, tasks::audio_extensions(), {arguments.json ? "json" : "txt"});
  const tasks::VoiceDetector detector(arguments.model, arguments.model_options);
  batch.run([&](const FileItem& item) -> std::vector<std::string> {
    tasks::AudioSource audio = tasks::AudioSource::from_file(item.path);
    const double seconds = audio.expected_seconds().value_or(0);
    const tasks::VoiceActivity found = detector.detect(audio, arguments.options, [&] {
      if (const double done = tasks::seconds_of(audio.position()); done < seconds) item.progress(done / seconds);
      return false;
    });
    if (arguments.json) return {to_json(found, item.path, arguments.options.keep_probabilities)};
    if (found.segments.empty()) {
      print_message("note", fmt::format("{}: no speech in {:.2f} s of audio", audio.name(), found.duration));
    }
    return {to_text(found)};
  });
}

}  // namespace

void add_vad(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("vad", "Find the speech in recordings");
  const auto arguments = std::make_shared<VadArguments>();
  tasks::VadOptions& options = arguments->options;
  not_empty(command.add_option("MODEL", arguments->model, "A Silero model, of 32 ms or 256 ms"))
      ->required()
      ->type_name("");
  add_items(command, arguments->batch, "AUDIO", "Files or folders; '-' is stdin");
  CLI::Option* json = command.add_flag("--json", arguments->json, "Print JSON");
  command.add_flag("--probabilities", options.keep_probabilities, "Add the chance of speech in each step")->needs(json);
  command
      .add_option_function<double>(
          "--threshold", [&options](double value) { options.threshold = value; },
          "The chance at which speech starts (default: 0.5 for 32 ms, 0.85 for 256 ms)")
      ->type_name("P");
  const auto add_seconds = [&](const std::string& name, double& value, std::string_view help) {
    command.add_option(name, value, fmt::format("{} (default: {})", help, value))->type_name("S");
  };
  add_seconds("--min-speech", options.min_speech, "Drop shorter segments");
  add_seconds("--min-silence", options.min_silence, "A shorter pause does not end a segment");
  add_seconds("--max-speech", options.max_speech, "Split longer segments; 'inf' never does");
  add_seconds("--padding", options.padding, "Added to both ends of a segment");
  command.add_option("--function", arguments->model_options.function, "A function other than the model's default")
      ->type_name("NAME");
  add_model_options(command, arguments->model_options);
  add_file_batch_options(command, arguments->batch);
  command.callback([arguments] { vad(*arguments); });
}

}  // namespace milrun::cli
