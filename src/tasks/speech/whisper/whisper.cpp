// Slides a window over the sounds of a recording. Each starts after the last whole segment of the one before it.
#include "tasks/speech/whisper/whisper.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "core/error.h"
#include "tasks/parts.h"
#include "tasks/speech/whisper/decoder.h"
#include "tasks/speech/whisper/invention.h"
#include "tasks/speech/whisper/passages.h"
#include "tasks/speech/whisper/segments.h"
#include "tasks/speech/whisper/vocabulary.h"
#include "tasks/speech/whisper/window.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace whisper {
namespace {

/// What one call of `run` carries from window to window.
struct Job {
  Passages passages;
  TextDecoder decoder;
  const TranscribeOptions& options;
  FunctionRef<void(Segment)> emit;
  Request request;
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
        slots_(length_of(*find_input(decoder_, "key_cache"), 16, bundle)),
        vocabulary_(bundle, length_of(*find_output(decoder_, "logits"), 1, bundle), window_ / kFrameSamples + 1) {
    if (length_of(*find_input(decoder_, "value_cache"), 1, bundle) != slots_) {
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
    const std::int64_t most = slots_ / 2 - 1;
    prompt = prompt.substr(0, prompt.find_last_not_of(" \t\r\n") + 1);
    // The tokenizer cannot be cancelled, so it gets no more than those tokens could hold.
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

  /// A word or two do not tell their language, so the sounds after a short passage are heard with it.
  std::string language_in_context(const Passage& passage, Job& job) const {
    if (passage.sound_after(passage.begin) >= window_ / 3) return "";
    const std::vector<float> sounds = job.passages.with_later_sounds(passage);
    if (sounds.empty()) return "";
    job.decoder.listen_to(encode(sounds, job.options));
    return detect_language(job.decoder, vocabulary_);
  }

  Hypothesis decode(const Passage& passage, Job& job) const {
    Request request = job.request;
    if (request.language.empty()) request.language = language_in_context(passage, job);
    job.decoder.listen_to(encode(job.passages.samples_of(passage), job.options));
    // Only timestamps tell where to go on without cutting a word in two.
    request.is_timed = job.options.timestamps != Timestamps::kNone || passage.is_cut;
    Hypothesis hypothesis = decode_window(job.decoder, vocabulary_, request);
    if (!hypothesis.lacked_room() || request.is_timed) return hypothesis;
    request.is_timed = true;
    return decode_window(job.decoder, vocabulary_, request);
  }

  /// The model overlooks speech that is a small part of its window, and may still hear it on its own.
  std::int64_t go_on_without_text(const Passage& passage, Job& job) const {
    if (!passage.sounds.empty()) {
      const Sound longest = std::ranges::max(passage.sounds, {}, &Sound::length);
      const auto part = passage.around_sounds(std::max(longest.begin - kSampleRate / 2, passage.begin), passage.end);
      if (part) return transcribe_passage(*part, job);
    }
    return passage.end - (passage.is_cut ? passage.length() / 6 : 0);
  }

  /// Passes on the segments of one passage, and returns where the next starts.
  std::int64_t transcribe_passage(const Passage& passage, Job& job) const {
    const Hypothesis hypothesis = decode(passage, job);
    Segments segments = find_segments(
        hypothesis, vocabulary_, {seconds_of(passage.begin), seconds_of(passage.length()), seconds_of(kFrameSamples)},
        job.options.timestamps == Timestamps::kWord);
    if (hypothesis.lacked_room() && !segments.resume_frame && passage.length() > kSampleRate) {
      // One segment took more tokens than there is room for.
      return transcribe_passage(passage.until(passage.begin + passage.length() / 2), job);
    }
    const bool checks_text = !job.options.reference_decoding;
    if (checks_text) std::erase_if(segments.whole, is_only_dots);
    if (hypothesis.is_silence() || segments.whole.empty() ||
        (checks_text &&
         is_invented(hypothesis, job.decoder, vocabulary_, [&] { return encoded_silence(job.options); }))) {
      return checks_text ? go_on_without_text(passage, job) : passage.end;
    }

    job.language = hypothesis.language;
    constexpr std::int64_t kTokensThatSettleLanguage = 12;
    if (hypothesis.text_tokens >= kTokensThatSettleLanguage) job.request.language = hypothesis.language;
    std::int64_t written = passage.begin;
    for (Segment& segment : segments.whole) {
      passage.trim(segment);
      // The model passes over speech that differs from the rest, in voice or in loudness.
      if (const auto skipped = passage.around_sounds(written, samples_in(segment.start))) {
        return transcribe_passage(*skipped, job);
      }
      written = samples_in(segment.end);
      job.emit(std::move(segment));
    }
    if (segments.resume_frame) return std::min(passage.begin + *segments.resume_frame * kFrameSamples, passage.end);
    // The model says that no more is spoken, and it is often wrong if more can be heard.
    if (const auto rest = passage.around_sounds(written, passage.end); rest && rest->begin > passage.begin)
      return rest->begin;
    const std::int64_t text_end = samples_in(segments.end);
    const bool left_sound = passage.sound_after(text_end) > (passage.is_cut ? 0 : kSampleRate);
    return left_sound && text_end > passage.begin ? text_end : passage.end;
  }

  Heard run(AudioSource& audio, const TranscribeOptions& options, FunctionRef<void(Segment)> emit) const override {
    const std::string language = vocabulary_.is_multilingual() ? options.language : "en";
    const bool wants_alignment =
        options.timestamps == Timestamps::kWord || (offers_.word_times && !options.reference_decoding);
    std::int64_t position = audio.position();
    Job job{.passages = {audio, window_, options.reference_decoding},
            .decoder = {decoder_, wants_alignment, options.cancelled},
            .options = options,
            .emit = emit,
            .request = {.prompt = encode_prompt(options.prompt),
                        .language = language,
                        .translate = options.translate,
                        .temperature = options.temperature},
            .language = language};
    while (true) {
      throw_if_cancelled(options.cancelled);
      const Passage passage = job.passages.at(position);
      if (passage.end == position) return {job.language, seconds_of(position)};
      position = passage.length() > 0 ? transcribe_passage(passage, job) : passage.end;
    }
  }

  Model mel_;
  Model encoder_;
  Model decoder_;
  std::int64_t window_;  ///< In samples.
  std::int64_t slots_;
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
