#include "tasks/speech/transcript.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/json.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

double rounded(double value, double scale = 1e3) { return std::round(value * scale) / scale; }

void write_segment(const Segment& segment, JsonWriter& json) {
  json.begin_object().member("start", rounded(segment.start)).member("end", rounded(segment.end));
  json.member("text", segment.text).member("tokens", segment.tokens);
  if (const auto& scores = segment.scores) {
    json.member("temperature", rounded(scores->temperature));
    json.member("avg_logprob", rounded(scores->avg_logprob, 1e4));
    json.member("compression_ratio", rounded(scores->compression_ratio, 1e4));
    json.member("no_speech_prob", rounded(scores->no_speech_prob, 1e4));
  }
  if (!segment.words.empty()) {
    json.key("words").array(segment.words, [&](const SpokenWord& word) {
      json.begin_object().member("start", rounded(word.start)).member("end", rounded(word.end));
      json.member("text", word.text).member("probability", rounded(word.probability, 1e4)).end_object();
    });
  }
  json.end_object();
}

std::string to_json_text(const Transcript& transcript, std::string_view file) {
  JsonWriter json;
  json.begin_object();
  if (!file.empty()) json.member("file", file);
  json.member("text", transcript.text).member_or_null("language", !transcript.language.empty(), transcript.language);
  json.member("duration", rounded(transcript.duration));
  json.key("segments").array(transcript.segments, [&](const Segment& segment) { write_segment(segment, json); });
  return std::move(json.end_object()).text() + '\n';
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

std::string one_line(std::string_view bytes) {
  std::string line;
  bool after_gap = false;
  for (size_t at = 0; at < bytes.size();) {
    const char32_t point = next_character(bytes, at);
    const bool is_gap = point <= ' ' || (point >= 0x7F && point <= 0x9F) || point == 0x2028 || point == 0x2029;
    if (!is_gap) {
      if (after_gap && !line.empty()) line += ' ';
      append_character(line, point);
    }
    after_gap = is_gap;
  }
  return line;
}

}  // namespace milrun::tasks
