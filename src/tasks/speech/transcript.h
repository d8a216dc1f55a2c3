// A transcript, and its output formats. Times are seconds from the start of the audio, and all text is valid UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace milrun::tasks {

struct SpokenWord {
  double start = 0;
  double end = 0;
  std::string text;
  double probability = 0;  ///< The mean over its tokens.
};

/// How Whisper judged the window that a segment came from.
struct WindowScores {
  double temperature = 0;
  double avg_logprob = 0;
  double compression_ratio = 0;
  double no_speech_prob = 0;
};

struct Segment {
  double start = 0;
  double end = 0;
  std::string text;
  std::vector<std::int32_t> tokens;  ///< Those of the text alone.
  std::vector<SpokenWord> words;     ///< Only for Timestamps::kWord.
  std::optional<WindowScores> scores;
};

struct Transcript {
  std::string text;
  std::string language;  ///< A code such as "en". Empty if the model does not say.
  double duration = 0;
  std::vector<Segment> segments;
};

enum class TranscriptFormat : std::uint8_t { kText, kJson, kSrt, kVtt };

/// Reads "text", "json", "srt" or "vtt".
TranscriptFormat parse_transcript_format(std::string_view name);

/// The whole of a file in that format. Text and JSON take one line, and JSON names the `file` if one is given.
std::string format_transcript(const Transcript& transcript, TranscriptFormat format, std::string_view file = "");

/// `bytes` as trimmed, valid UTF-8 in which each run of spaces, line breaks and control characters is one space.
std::string one_line(std::string_view bytes);

}  // namespace milrun::tasks
