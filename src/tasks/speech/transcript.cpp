#include "tasks/speech/transcript.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "tasks/speech/one_line.h"

namespace milrun::tasks {
namespace {

using Json = nlohmann::ordered_json;

double rounded(double value, double scale = 1e3) { return std::round(value * scale) / scale; }

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json to_json(const Segment& segment) {
  Json json{{"start", rounded(segment.start)},
            {"end", rounded(segment.end)},
            {"text", segment.text},
            {"tokens", segment.tokens}};
  if (const auto& scores = segment.scores) {
    json["temperature"] = rounded(scores->temperature);
    json["avg_logprob"] = rounded(scores->avg_logprob, 1e4);
    json["compression_ratio"] = rounded(scores->compression_ratio, 1e4);
    json["no_speech_prob"] = rounded(scores->no_speech_prob, 1e4);
  }
  for (const SpokenWord& word : segment.words) {
    json["words"].push_back({{"start", rounded(word.start)},
                             {"end", rounded(word.end)},
                             {"text", word.text},
                             {"probability", rounded(word.probability, 1e4)}});
  }
  return json;
}

/// A segment at a time, as a tree of all would take many times the size of the text.
std::string to_json_text(const Transcript& transcript, std::string_view file) {
  std::string text = file.empty() ? "{" : fmt::format(R"({{"file":{},)", dump(file));
  text +=
      fmt::format(R"("text":{},"language":{},"duration":{},"segments":[)", dump(transcript.text),
                  transcript.language.empty() ? "null" : dump(transcript.language), dump(rounded(transcript.duration)));
  for (const Segment& segment : transcript.segments) {
    if (&segment != transcript.segments.data()) text += ',';
    text += dump(to_json(segment));
  }
  return text + "]}\n";
}

std::string clock_time(std::int64_t ms, char decimal_mark) {
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", ms / 3'600'000, ms / 60'000 % 60, ms / 1000 % 60, decimal_mark,
                     ms % 1000);
}

/// Text that no player takes for a time line, a tag or the end of the cue.
std::string cue_text(std::string_view text, TranscriptFormat format) {
  const bool is_vtt = format == TranscriptFormat::kVtt;
  std::string cue;
  for (const char c : one_line(text)) {
    // SRT has no escapes, so look-alikes stand in. "{\" and "{y:" begin styles there.
    switch (c) {
      case '<':
        cue += is_vtt ? "&lt;" : "‹";
        break;
      case '>':
        cue += is_vtt ? "&gt;" : "›";
        break;
      case '&':
        cue += is_vtt ? "&amp;" : "&";
        break;
      case '{':
        cue += is_vtt ? "{" : "｛";
        break;
      case '}':
        cue += is_vtt ? "}" : "｝";
        break;
      default:
        cue += c;
    }
  }
  return cue;
}

std::string to_cues(const Transcript& transcript, TranscriptFormat format) {
  const bool is_vtt = format == TranscriptFormat::kVtt;
  const char mark = is_vtt ? '.' : ',';
  std::string file = is_vtt ? "WEBVTT\n\n" : "";
  int number = 0;
  std::int64_t end = 0;
  for (const Segment& segment : transcript.segments) {
    const std::string text = cue_text(segment.text, format);
    if (text.empty()) continue;
    // Players drop a cue that does not end after it starts.
    const std::int64_t start = std::max<std::int64_t>(std::llround(segment.start * 1000), end);
    end = std::max<std::int64_t>(std::llround(segment.end * 1000), start + 1);
    if (!is_vtt) file += fmt::format("{}\n", ++number);
    file += fmt::format("{} --> {}\n{}\n\n", clock_time(start, mark), clock_time(end, mark), text);
  }
  return file;
}

}  // namespace

TranscriptFormat parse_transcript_format(std::string_view name) {
  if (name == "text") return TranscriptFormat::kText;
  if (name == "json") return TranscriptFormat::kJson;
  if (name == "srt") return TranscriptFormat::kSrt;
  if (name == "vtt") return TranscriptFormat::kVtt;
  fail_input("a transcript's format is 'text', 'json', 'srt' or 'vtt', not '{}'", name);
}

std::string format_transcript(const Transcript& transcript, TranscriptFormat format, std::string_view file) {
  if (format == TranscriptFormat::kText) return transcript.text + '\n';
  return format == TranscriptFormat::kJson ? to_json_text(transcript, file) : to_cues(transcript, format);
}

}  // namespace milrun::tasks
