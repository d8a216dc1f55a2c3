// Qwen3-ASR. An encoder turns audio into embeddings, which stand in a chat prompt, and a language model answers with
// the transcript, decoded greedily. A recording is split at quiet points into chunks of up to 30 s, which do not
// overlap.
#include "tasks/speech/families/qwen/qwen.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "core/error.h"
#include "tasks/audio/buffer.h"
#include "tasks/audio/loudness.h"
#include "tasks/audio/mel.h"
#include "tasks/common/model_io.h"
#include "tasks/speech/families/qwen/chat.h"
#include "tasks/speech/families/qwen/decoder.h"
#include "tasks/speech/languages.h"

namespace milrun::tasks::qwen {
namespace {

constexpr std::int64_t kShortestChunk = kSampleRate / 2;
constexpr std::int64_t kMostTokens = 448;
/// A prompt must leave room for this many tokens after a whole chunk of audio.
constexpr std::int64_t kLeastRoom = 128;
/// Far more than the KV cache holds. Tokenizing cannot be cancelled, so a longer prompt is refused before that.
constexpr std::size_t kMostPromptBytes = 64 << 10;
/// Ends a text that the model would not finish.
constexpr std::string_view kUnfinished = " [\u2026]";

/// The encoder gives 13 embeddings for each second of 100 frames.
std::int64_t embeddings_for(std::int64_t frames) { return frames / 100 * 13 + (frames % 100 + 7) / 8; }

bool has_spaces(const std::string& language) { return language != "zh" && language != "yue" && language != "ja"; }

/// The quietest point from `earliest` to `latest`.
std::int64_t find_split(AudioBuffer& audio, std::int64_t earliest, std::int64_t latest) {
  return earliest + quietest_point(audio.view(earliest, latest));
}

struct Reply {
  std::string language;
  TokenIds tokens;  ///< Of the text.
  bool is_finished = true;
};

/// What one call of `run` carries from chunk to chunk.
struct Job {
  AudioBuffer audio;
  const TranscribeOptions& options;
  FunctionRef<void(Segment)> emit;
  Prompt prompt;
  std::map<std::string, std::int64_t> samples_by_language;
};

class Qwen final : public Transcriber {
 public:
  explicit Qwen(const SpeechBundle& bundle)
      : name_(bundle.folder.name_of()),
        chat_(bundle),
        encoder_(bundle.open("encoder", {"mel", "mel_length"}, {"audio_embeddings", "output_length"})),
        decoder_(bundle),
        mel_shape_(at_place(name_, [&] { return largest_shape(encoder_, "mel", 3); })),
        front_end_(MelOptions::whisper(static_cast<int>(mel_shape_[1]))),
        chunk_samples_(front_end_.options().samples_for(mel_shape_[2])) {
    if (chunk_samples_ < 2 * kShortestChunk) fail("{}: encoder takes only {} frames of 10 ms", name_, mel_shape_[2]);
    if (room_after(chat_.prompt("", "")) < 1)
      fail("{}: the decoder's cache is too short for the encoder's output", name_);
    offers_ = {
        .family = "Qwen3-ASR",
        .languages = {"ar", "cs", "da", "de", "el", "en", "es", "fa", "fi", "fil", "fr", "hi", "hu", "id",  "it",
                      "ja", "ko", "mk", "ms", "nl", "pl", "pt", "ro", "ru", "sv",  "th", "tr", "vi", "yue", "zh"},
        .prompt = true};
  }

  void check(const TranscribeOptions& options) const override {
    Transcriber::check(options);
    if (options.prompt.size() > kMostPromptBytes) fail_input("the prompt may take at most {} bytes", kMostPromptBytes);
    const std::int64_t room = room_after(chat_.prompt(options.prompt, language_code(options.language)));
    if (options.prompt.empty() && room < 1) fail("{}: the decoder's cache has no room to name the language", name_);
    const std::int64_t excess = kLeastRoom - room;
    if (!options.prompt.empty() && excess > 0)
      fail_input("the prompt is {} tokens too long for the cache of this Qwen3-ASR bundle", excess);
  }

 private:
  std::int64_t room_after(const Prompt& prompt) const {
    return decoder_.capacity() - std::ssize(prompt.before) - embeddings_for(mel_shape_[2]) - std::ssize(prompt.after);
  }

  RunSummary run(AudioSource& source, const TranscribeOptions& options,
                 FunctionRef<void(Segment)> emit) const override {
    Job job{AudioBuffer(source), options, emit, chat_.prompt(options.prompt, options.language)};
    for (std::int64_t begin = 0, end = 0; (end = job.audio.reach(begin + chunk_samples_ + 1)) > begin; begin = end) {
      if (end - begin > chunk_samples_) end = find_split(job.audio, end - 1 - chunk_samples_ / 6, end - 1);
      transcribe_chunk(job, begin, end);
      job.audio.drop_before(end);
    }
    const auto most =
        std::ranges::max_element(job.samples_by_language, {}, [](const auto& entry) { return entry.second; });
    return {most == job.samples_by_language.end() ? options.language : most->first, seconds_of(source.position())};
  }

  void transcribe_chunk(Job& job, std::int64_t begin, std::int64_t end) const {
    throw_if_cancelled(job.options.cancelled);
    const std::span<const float> samples = job.audio.view(begin, end);
    if (is_silent(samples)) return;
    Reply reply = at_place(name_, [&] { return reply_to(samples, job); });
    // The tokens run out on fast speech in a script that needs many, or in a loop. Shorter chunks cure both.
    if (!reply.is_finished && end - begin > std::max(chunk_samples_ / 8, 3 * kShortestChunk)) {
      const std::int64_t split = find_split(job.audio, (2 * begin + end) / 3, (begin + 2 * end) / 3);
      transcribe_chunk(job, begin, split);
      transcribe_chunk(job, split, end);
      return;
    }
    const bool may_be_spoken = reply.is_finished && !job.options.reference_decoding;
    std::string text =
        collapse_repeats(chat_.tokenizer().decode(reply.tokens), may_be_spoken ? seconds_of(end - begin) : 0);
    if (!reply.is_finished) text += kUnfinished;
    if (!reply.language.empty() && !text.empty()) job.samples_by_language[reply.language] += end - begin;
    job.emit({.start = seconds_of(begin),
              .end = seconds_of(end),
              .text = has_spaces(reply.language) ? " " + text : text,
              .tokens = std::move(reply.tokens)});
  }

  void append_audio(std::span<const float> samples, const TranscribeOptions& options, std::vector<float>& to) const {
    std::vector<float> padded(samples.begin(), samples.end());
    padded.resize(std::max<std::size_t>(padded.size(), kShortestChunk));
    const MelFeatures mel = front_end_(padded);
    const std::int64_t count = embeddings_for(mel.frames);
    const TensorMap outputs = encoder_.predict(
        {{"mel", Tensor(mel_shape_, mel.padded(mel_shape_[2]))}, {"mel_length", one_integer({1}, mel.frames)}},
        {.cancelled = options.cancelled, .unread = {{.name = "audio_embeddings", .axis = -2, .begin = count}}});
    const Tensor& embeddings = outputs.at("audio_embeddings");
    const std::int64_t width = embeddings.shape().empty() ? 1 : embeddings.shape().back();
    if (number_of(outputs, "output_length") != count || width != decoder_.width() ||
        embeddings.size() < count * decoder_.width()) {
      fail("encoder gave {} embeddings of {} elements for {} frames, not {} of {}", number_of(outputs, "output_length"),
           width, mel.frames, count, decoder_.width());
    }
    const std::vector<float> values = embeddings.to_floats();
    to.insert(to.end(), values.begin(), values.begin() + count * decoder_.width());
  }

  Reply reply_to(std::span<const float> samples, const Job& job) const {
    std::vector<float> embeddings;
    for (const TokenId token : job.prompt.before) decoder_.append_embedding(token, embeddings);
    append_audio(samples, job.options, embeddings);
    for (const TokenId token : job.prompt.after) decoder_.append_embedding(token, embeddings);

    Reply reply{.language = job.options.language};
    Decoder::Sequence sequence(decoder_, job.options.cancelled);
    for (TokenId token = sequence.extend(embeddings); !chat_.is_end(token); token = sequence.extend(embeddings)) {
      reply.tokens.push_back(token);
      reply.is_finished = std::ssize(reply.tokens) < kMostTokens && sequence.size() < decoder_.capacity();
      if (!reply.is_finished) break;
      embeddings.clear();
      decoder_.append_embedding(token, embeddings);
    }
    const auto start = std::ranges::find(reply.tokens, chat_.text_start());
    if (reply.language.empty() && start != reply.tokens.end()) {
      reply.language = language_of(chat_.tokenizer().decode({reply.tokens.begin(), start}));
      reply.tokens.erase(reply.tokens.begin(), start + 1);
    }
    return reply;
  }

  std::string name_;
  Chat chat_;
  Model encoder_;
  Decoder decoder_;
  std::vector<std::int64_t> mel_shape_;
  MelFrontEnd front_end_;
  std::int64_t chunk_samples_;
};

}  // namespace
}  // namespace milrun::tasks::qwen

namespace milrun::tasks {

std::unique_ptr<Transcriber> open_qwen(const SpeechBundle& bundle) { return std::make_unique<qwen::Qwen>(bundle); }

}  // namespace milrun::tasks
