// POST /v1/audio/transcriptions
#include <charconv>
#include <cmath>

#include "core/ascii.h"
#include "core/json.h"
#include "server/base/form.h"
#include "server/openai/routes.h"
#include "tasks/audio/source.h"
#include "tasks/kinds.h"
#include "tasks/speech/languages.h"

namespace milrun::server::openai {
namespace {

using tasks::Transcript;

constexpr std::string_view kPlainText = "text/plain; charset=utf-8";

double parse_temperature(std::string_view text) {
  double value = 0;
  const std::from_chars_result result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size() || !(value >= 0 && value <= 1)) {
    refuse(kBadRequest, "'temperature' must be a number from 0 to 1, not '{}'", text);
  }
  return value;
}

/// The fields that OpenAI defines otherwise than the task does.
void read_protocol_options(const Form& form, std::string_view format, tasks::TranscribeOptions& options) {
  // To OpenAI, a temperature of 0 means starting at 0 and retrying poor results hotter. That is the default here.
  if (const double temperature = parse_temperature(form.find("temperature").value_or("0")); temperature > 0) {
    options.temperature = temperature;
  }
  for (const std::string_view key : {"timestamp_granularities[]", "timestamp_granularities"}) {
    for (const std::string_view granularity : form.all(key)) {
      if (granularity != "word" && granularity != "segment") {
        refuse(kBadRequest, "'timestamp_granularities' may hold 'word' and 'segment', not '{}'", granularity);
      }
      if (granularity != "word") continue;
      if (format != "verbose_json") refuse(kBadRequest, "the times of words need the 'response_format' 'verbose_json'");
      options.timestamps = tasks::Timestamps::kWord;
    }
  }
  for (const std::string_view key : {"include[]", "keywords[]", "languages[]", "known_speaker_names[]"}) {
    if (!form.all(key).empty()) refuse(kBadRequest, "the server does not offer '{}'", key.substr(0, key.size() - 2));
  }
}

void write_fixed(std::string_view key, double value, int decimals, JsonWriter& json) {
  json.key(key).raw(fmt::format("{:.{}f}", std::isfinite(value) ? value : 0, decimals));
}

/// Adds "usage" to the open object, and closes it.
Response finish_with_usage(const Transcript& transcript, JsonWriter& json) {
  json.key("usage").begin_object().member("type", "duration");
  write_fixed("seconds", std::ceil(transcript.duration), 0, json);
  return {std::move(json.end_object().end_object()).text()};
}

void write_segment(const tasks::Segment& segment, size_t id, JsonWriter& json) {
  const tasks::WindowScores scores = segment.scores.value_or(tasks::WindowScores{});
  json.begin_object().member("id", id).member("seek", 0);
  write_fixed("start", segment.start, 3, json);
  write_fixed("end", segment.end, 3, json);
  json.member("text", segment.text).member("tokens", segment.tokens);
  write_fixed("temperature", scores.temperature, 3, json);
  write_fixed("avg_logprob", scores.avg_logprob, 4, json);
  write_fixed("compression_ratio", scores.compression_ratio, 4, json);
  write_fixed("no_speech_prob", scores.no_speech_prob, 4, json);
  json.end_object();
}

Response verbose_response(const Transcript& transcript, bool has_words) {
  JsonWriter json;
  json.begin_object().member("task", "transcribe");
  json.member("language", lower_case(tasks::language_name(transcript.language)));
  write_fixed("duration", transcript.duration, 3, json);
  json.member("text", transcript.text);
  size_t id = 0;
  json.key("segments").array(transcript.segments, [&](const auto& segment) { write_segment(segment, id++, json); });
  if (!has_words) return finish_with_usage(transcript, json);
  json.key("words").array(transcript.segments, [&](const tasks::Segment& segment) {
    for (const tasks::SpokenWord& word : segment.words) {
      json.begin_object().member("word", word.text);
      write_fixed("start", word.start, 3, json);
      write_fixed("end", word.end, 3, json);
      json.end_object();
    }
  });
  return finish_with_usage(transcript, json);
}

/// The events that a streaming client expects, though they come all at once.
Response event_stream(const Transcript& transcript) {
  const auto event = [&](std::string_view type, std::string_view key) {
    JsonWriter json;
    json.begin_object().member("type", type).member(key, transcript.text).end_object();
    return "data: " + std::move(json).text() + "\n\n";
  };
  return {event("transcript.text.delta", "delta") + event("transcript.text.done", "text"), "text/event-stream"};
}

}  // namespace

Response transcriptions(Request& request, const Catalog& catalog) {
  Form form;
  form.add_multipart(request);
  const Served& served = catalog.at(form.at("model"));
  request.model = served.name;
  const auto* opened = served.task<tasks::TranscribeTask>();
  if (opened == nullptr) refuse(kBadRequest, "model '{}' is not a bundle of speech models", served.name);

  const std::string_view format = form.find("response_format").value_or("json");
  if (format != "json" && format != "verbose_json" && format != "text" && format != "srt" && format != "vtt") {
    refuse(kBadRequest, "'response_format' must be 'json', 'verbose_json', 'text', 'srt' or 'vtt', not '{}'", format);
  }
  const bool streams = lower_case(form.find("stream").value_or("")) == "true";
  if (streams && format != "json" && format != "text")
    refuse(kBadRequest, "'stream' needs the 'response_format' 'json' or 'text'");
  tasks::TranscribeTask task = *opened;
  form.set_options(task.call_options());
  tasks::TranscribeOptions& options = task.call;
  read_protocol_options(form, format, options);
  options.cancelled = request.cancellation();
  task.pipeline->check(options);

  const std::string_view file = form.at("file");
  tasks::AudioSource audio = tasks::AudioSource::from_bytes(std::as_bytes(std::span(file)), "file");
  const Transcript transcript = task.pipeline->transcribe(audio, options);
  if (streams) return event_stream(transcript);
  if (format == "json")
    return finish_with_usage(transcript, JsonWriter().begin_object().member("text", transcript.text));
  if (format == "verbose_json") return verbose_response(transcript, options.timestamps == tasks::Timestamps::kWord);
  return {tasks::format_transcript(transcript, tasks::parse_transcript_format(format)), kPlainText};
}

}  // namespace milrun::server::openai
