// POST /v1/audio/transcriptions
#include <charconv>
#include <cmath>

#include "core/ascii.h"
#include "server/json.h"
#include "server/multipart.h"
#include "server/openai/routes.h"
#include "tasks/audio/source.h"
#include "tasks/speech/languages.h"
#include "tasks/speech/transcriber.h"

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

tasks::TranscribeOptions read_options(const Form& form, std::string_view format) {
  tasks::TranscribeOptions options{.language = std::string(form.find("language").value_or("")),
                                   .prompt = std::string(form.find("prompt").value_or(""))};
  // To OpenAI, 0 means starting there and retrying hotter, which is the default here.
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
  return options;
}

double finite(double value) { return std::isfinite(value) ? value : 0; }

std::string usage_of(const Transcript& transcript) {
  return fmt::format(R"("usage":{{"type":"duration","seconds":{:.0f}}})", std::ceil(transcript.duration));
}

std::string verbose_json(const Transcript& transcript, bool has_words) {
  std::string segments;
  std::string words;
  size_t id = 0;
  for (const tasks::Segment& segment : transcript.segments) {
    std::string tokens;
    for (const std::int32_t token : segment.tokens) append_item(tokens, std::to_string(token));
    const tasks::WindowScores scores = segment.scores.value_or(tasks::WindowScores{});
    append_item(
        segments,
        fmt::format(R"({{"id":{},"seek":0,"start":{:.3f},"end":{:.3f},"text":{},"tokens":[{}],"temperature":{:.3f},)"
                    R"("avg_logprob":{:.4f},"compression_ratio":{:.4f},"no_speech_prob":{:.4f}}})",
                    id++, segment.start, segment.end, json_string(segment.text), tokens, scores.temperature,
                    finite(scores.avg_logprob), finite(scores.compression_ratio), finite(scores.no_speech_prob)));
    for (const tasks::SpokenWord& word : segment.words) {
      append_item(words, fmt::format(R"({{"word":{},"start":{:.3f},"end":{:.3f}}})", json_string(word.text), word.start,
                                     word.end));
    }
  }
  return fmt::format(R"({{"task":"transcribe","language":{},"duration":{:.3f},"text":{},"segments":[{}],{}{}}})",
                     json_string(lower_case(tasks::language_name(transcript.language))), transcript.duration,
                     json_string(transcript.text), segments, has_words ? R"("words":[)" + words + "]," : "",
                     usage_of(transcript));
}

/// The events that a streaming client expects, though they come all at once.
Response event_stream(const Transcript& transcript) {
  return {fmt::format("data: {{\"type\":\"transcript.text.delta\",\"delta\":{0}}}\n\n"
                      "data: {{\"type\":\"transcript.text.done\",\"text\":{0}}}\n\n",
                      json_string(transcript.text)),
          "text/event-stream"};
}

}  // namespace

Response transcriptions(Request& request, const Catalog& catalog) {
  const Form form(request);
  const Served& served = catalog.at(form.at("model"));
  request.model = served.name;
  if (!served.transcriber) refuse(kBadRequest, "model '{}' is not a bundle of speech models", served.name);

  const std::string_view format = form.find("response_format").value_or("json");
  if (format != "json" && format != "verbose_json" && format != "text" && format != "srt" && format != "vtt") {
    refuse(kBadRequest, "'response_format' must be 'json', 'verbose_json', 'text', 'srt' or 'vtt', not '{}'", format);
  }
  const bool streams = lower_case(form.find("stream").value_or("")) == "true";
  if (streams && format != "json" && format != "text")
    refuse(kBadRequest, "'stream' needs the 'response_format' 'json' or 'text'");
  tasks::TranscribeOptions options = read_options(form, format);
  options.cancelled = request.cancellation();
  served.transcriber->check(options);

  const std::string_view file = form.at("file");
  tasks::AudioSource audio = tasks::AudioSource::from_bytes(std::as_bytes(std::span(file)), "file");
  const Transcript transcript = served.transcriber->transcribe(audio, options);
  if (streams) return event_stream(transcript);
  if (format == "json") return {fmt::format(R"({{"text":{},{}}})", json_string(transcript.text), usage_of(transcript))};
  if (format == "verbose_json") return {verbose_json(transcript, options.timestamps == tasks::Timestamps::kWord)};
  return {tasks::format_transcript(transcript, tasks::parse_transcript_format(format)), kPlainText};
}

}  // namespace milrun::server::openai
