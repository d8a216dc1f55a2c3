// Long-form transcription with a WhisperKit bundle. The chunker gives up to one window of audio at a time. That is
// encoded, decoded with temperature fallback, checked for hallucination and split into segments. The next chunk starts
// after the last complete segment. Active audio that the model wrote nothing for is tried again on its own.
#include "tasks/speech/families/whisper/whisper.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "core/error.h"
#include "tasks/common/model_io.h"
#include "tasks/speech/families/whisper/chunker.h"
#include "tasks/speech/families/whisper/decoder.h"
#include "tasks/speech/families/whisper/decoding.h"
#include "tasks/speech/families/whisper/hallucination.h"
#include "tasks/speech/families/whisper/segments.h"
#include "tasks/speech/families/whisper/vocabulary.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace whisper {
namespace {

/// What one call of `run` carries from window to window.
struct Job {
  Chunker chunker;
  TextDecoder decoder;
  const TranscribeOptions& options;
  FunctionRef<void(Segment)> emit;
  DecodingOptions decoding;
  std::string language;  ///< That of the latest text.
};

std::int64_t samples_in(double seconds) { return std::llround(seconds * kSampleRate); }

bool is_only_dots(const Segment& segment) { return segment.text.find_first_not_of(" .") == std::string::npos; }

/// The last dimension of a float input or output.
std::int64_t length_of(const Feature& feature, std::int64_t least, const SpeechBundle& bundle) {
  if ((feature.dtype != DType::kFp16 && feature.dtype != DType::kFp32) || feature.shape.empty() ||
      std::ranges::min(feature.shape) < 1 || feature.shape.back() < least || feature.shape.back() > INT32_MAX) {
    fail("{}: '{}' must hold floats and have a fixed shape that ends in {} or more", bundle.folder.name_of(),
         feature.name, least);
  }
  return feature.shape.back();
}

class WhisperKit final : public Transcriber {
 public:
  explicit WhisperKit(const SpeechBundle& bundle)
      : mel_(bundle.open("MelSpectrogram", {"audio"}, {"melspectrogram_features"})),
        encoder_(bundle.open("AudioEncoder", {"melspectrogram_features"}, {"encoder_output_embeds"})),
        decoder_(bundle.open("TextDecoder",
                             {"input_ids", "cache_length", "key_cache", "value_cache", "kv_cache_update_mask",
                              "decoder_key_padding_mask", "encoder_output_embeds"},
                             {"logits", "key_cache_updates", "value_cache_updates"})),
        window_(length_of(*find_input(mel_, "audio"), kSampleRate, bundle)),
        cache_capacity_(length_of(*find_input(decoder_, "key_cache"), 16, bundle)),
        vocabulary_(bundle, length_of(*find_output(decoder_, "logits"), 1, bundle), window_ / kFrameSamples + 1) {
    if (length_of(*find_input(decoder_, "value_cache"), 1, bundle) != cache_capacity_) {
      fail("{}: the key and value caches of TextDecoder differ in length", bundle.folder.name_of());
    }
    offers_ = {.family = "WhisperKit",
               .prompt = true,
               .translation = vocabulary_.is_multilingual(),
               .segment_times = true,
               .word_times = find_output(decoder_, kAlignment) != nullptr,
               .sampling = true};
    for (const auto& [code, token] : vocabulary_.languages) offers_.languages.push_back(code);
    if (!vocabulary_.is_multilingual()) offers_.languages = {"en"};
  }

  void check(const TranscribeOptions& options) const override {
    Transcriber::check(options);
    at_place("the prompt", [&] { require_utf8(options.prompt); });
  }

 private:
  /// As in OpenAI's code, only the end of a long prompt counts: it is the text that the audio follows.
  std::vector<std::int32_t> encode_prompt(std::string_view prompt) const {
    const std::int64_t most = cache_capacity_ / 2 - 1;
    prompt = prompt.substr(0, prompt.find_last_not_of(" \t\r\n") + 1);
    // Tokenizing cannot be cancelled, so the prompt is first trimmed to the bytes that `most` tokens could hold.
    constexpr std::int64_t kMostTokenBytes = 64;
    prompt.remove_prefix(std::max<std::int64_t>(std::ssize(prompt) - most * kMostTokenBytes, 0));
    while (!prompt.empty() && (prompt[0] & 0xC0) == 0x80) prompt.remove_prefix(1);  // The rest of a character.
    const std::size_t first = prompt.find_first_not_of(" \t\r\n");
    if (first == std::string::npos) return {};
    const std::vector<std::int32_t> tokens =
        vocabulary_.tokenizer.encode_plain(" " + std::string(prompt.substr(first)));
    return {tokens.end() - std::min(std::ssize(tokens), most), tokens.end()};
  }

  Tensor encode(std::span<const float> samples, const TranscribeOptions& options) const {
    Tensor audio(DType::kFp32, find_input(mel_, "audio")->shape);
    std::ranges::copy(samples, static_cast<float*>(audio.data()));
    const CallOptions call{.cancelled = options.cancelled};
    const Tensor features = mel_.predict({{"audio", audio}}, call).at("melspectrogram_features");
    return encoder_.predict({{"melspectrogram_features", features}}, call).at("encoder_output_embeds");
  }

  Tensor encoded_silence(const TranscribeOptions& options) const {
    std::unique_lock lock(silence_mutex_);
    if (silence_) return *silence_;
    lock.unlock();  // A thread that waited for the encoder could not be cancelled.
    Tensor encoded = encode({}, options);
    lock.lock();
    return *(silence_ = std::move(encoded));
  }

  /// A word or two are too little to detect a language, so a short chunk is judged together with the activity after it.
  /// The result is empty if the chunk should be judged alone.
  std::string language_in_context(const Chunk& chunk, Job& job) const {
    if (chunk.active_samples_after(chunk.begin) >= window_ / 3) return "";
    const std::vector<float> samples = job.chunker.with_later_activity(chunk);
    if (samples.empty()) return "";
    job.decoder.set_encoder_output(encode(samples, job.options));
    return detect_language(job.decoder, vocabulary_);
  }

  Hypothesis decode(const Chunk& chunk, Job& job) const {
    DecodingOptions decoding = job.decoding;
    if (decoding.language.empty()) decoding.language = language_in_context(chunk, job);
    job.decoder.set_encoder_output(encode(job.chunker.samples_of(chunk), job.options));
    // If the chunk ends inside speech, only timestamps tell where to resume without splitting a word.
    decoding.with_timestamps = job.options.timestamps != Timestamps::kNone || chunk.ends_mid_speech;
    Hypothesis hypothesis = decode_window(job.decoder, vocabulary_, decoding);
    if (!hypothesis.lacked_room() || decoding.with_timestamps) return hypothesis;
    decoding.with_timestamps = true;
    return decode_window(job.decoder, vocabulary_, decoding);
  }

  /// For a chunk that gave no text; returns where the next starts. The model overlooks speech that is a small part of
  /// its window, so the longest active region gets another try without what comes before it.
  std::int64_t retry_or_skip(const Chunk& chunk, Job& job) const {
    if (!chunk.regions.empty()) {
      const SampleRange longest = std::ranges::max(chunk.regions, {}, &SampleRange::length);
      const auto part = chunk.around_activity(std::max(longest.begin - kSampleRate / 2, chunk.begin), chunk.end);
      if (part) return transcribe_chunk(*part, job);
    }
    return chunk.end - (chunk.ends_mid_speech ? chunk.length() / 6 : 0);
  }

  /// Emits the segments of one chunk, and returns where the next starts.
  std::int64_t transcribe_chunk(const Chunk& chunk, Job& job) const {
    const Hypothesis hypothesis = decode(chunk, job);
    Segments segments = find_segments(hypothesis, vocabulary_,
                                      {seconds_of(chunk.begin), seconds_of(chunk.length()), seconds_of(kFrameSamples)},
                                      job.options.timestamps == Timestamps::kWord);
    if (hypothesis.lacked_room() && !segments.resume_frame && chunk.length() > kSampleRate) {
      // One segment took more tokens than there is room for.
      return transcribe_chunk(chunk.until(chunk.begin + chunk.length() / 2), job);
    }
    const bool checks_text = !job.options.reference_decoding;
    if (checks_text) std::erase_if(segments.complete, is_only_dots);
    if (hypothesis.is_silence() || segments.complete.empty() ||
        (checks_text &&
         is_hallucination(hypothesis, job.decoder, vocabulary_, [&] { return encoded_silence(job.options); }))) {
      return checks_text ? retry_or_skip(chunk, job) : chunk.end;
    }

    job.language = hypothesis.language;
    constexpr std::int64_t kTokensThatSettleLanguage = 12;
    if (hypothesis.text_tokens >= kTokensThatSettleLanguage) job.decoding.language = hypothesis.language;
    std::int64_t written = chunk.begin;
    for (Segment& segment : segments.complete) {
      chunk.trim(segment);
      // The model may skip speech that differs from the rest in voice or loudness. Go back for what lies before this
      // segment.
      if (const auto skipped = chunk.around_activity(written, samples_in(segment.start))) {
        return transcribe_chunk(*skipped, job);
      }
      written = samples_in(segment.end);
      job.emit(std::move(segment));
    }
    if (segments.resume_frame) return std::min(chunk.begin + *segments.resume_frame * kFrameSamples, chunk.end);
    // The model has ended the text. It is often wrong to do so if activity remains.
    if (const auto rest = chunk.around_activity(written, chunk.end); rest && rest->begin > chunk.begin)
      return rest->begin;
    const std::int64_t text_end = samples_in(segments.end);
    const bool left_activity = chunk.active_samples_after(text_end) > (chunk.ends_mid_speech ? 0 : kSampleRate);
    return left_activity && text_end > chunk.begin ? text_end : chunk.end;
  }

  RunSummary run(AudioSource& audio, const TranscribeOptions& options, FunctionRef<void(Segment)> emit) const override {
    const std::string language = vocabulary_.is_multilingual() ? options.language : "en";
    const bool wants_alignment =
        options.timestamps == Timestamps::kWord || (offers_.word_times && !options.reference_decoding);
    std::int64_t position = audio.position();
    Job job{.chunker = {audio, window_, options.reference_decoding},
            .decoder = {decoder_, wants_alignment, options.cancelled},
            .options = options,
            .emit = emit,
            .decoding = {.prompt = encode_prompt(options.prompt),
                         .language = language,
                         .translate = options.translate,
                         .temperature = options.temperature},
            .language = language};
    while (true) {
      throw_if_cancelled(options.cancelled);
      const Chunk chunk = job.chunker.at(position);
      if (chunk.end == position) return {job.language, seconds_of(position)};
      position = chunk.length() > 0 ? transcribe_chunk(chunk, job) : chunk.end;
    }
  }

  Model mel_;
  Model encoder_;
  Model decoder_;
  std::int64_t window_;  ///< In samples.
  std::int64_t cache_capacity_;
  Vocabulary vocabulary_;
  mutable std::mutex silence_mutex_;
  mutable std::optional<Tensor> silence_;
};

}  // namespace
}  // namespace whisper

std::unique_ptr<Transcriber> open_whisperkit(const SpeechBundle& bundle) {
  return std::make_unique<whisper::WhisperKit>(bundle);
}

}  // namespace milrun::tasks
