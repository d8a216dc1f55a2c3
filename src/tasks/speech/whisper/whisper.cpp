// Slides a window over the recording. Each starts where the last whole segment of the one before it ended.
#include "tasks/speech/whisper/whisper.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "core/error.h"
#include "tasks/audio/buffer.h"
#include "tasks/parts.h"
#include "tasks/speech/one_line.h"
#include "tasks/speech/whisper/decoder.h"
#include "tasks/speech/whisper/segments.h"
#include "tasks/speech/whisper/vocabulary.h"
#include "tasks/speech/whisper/window.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace whisper {
namespace {

constexpr std::int64_t kFrameSamples = kSampleRate / 50;

/// Whisper invents words for silence, and for a sound too short to be one.
bool may_be_speech(std::span<const float> samples) {
  constexpr float kSilence = 1e-4F;  // -80 dB, a little above the dither of 16 bits.
  return std::ssize(samples) >= kSampleRate / 10 &&
         std::ranges::any_of(samples, [](float sample) { return std::abs(sample) > kSilence; });
}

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
    encode_prompt(options.prompt);
  }

 private:
  std::vector<std::int32_t> encode_prompt(const std::string& prompt) const {
    at_place("the prompt", [&] { require_utf8(prompt); });
    const std::size_t first = prompt.find_first_not_of(" \t\r\n");
    if (first == std::string::npos) return {};
    std::vector<std::int32_t> tokens =
        vocabulary_.tokenizer.encode_plain(" " + prompt.substr(first, prompt.find_last_not_of(" \t\r\n") + 1 - first));
    const std::int64_t most = slots_ / 2 - 1;
    if (std::ssize(tokens) > most) {
      fail_input("the prompt has {} tokens, and this WhisperKit bundle takes at most {}", tokens.size(), most);
    }
    return tokens;
  }

  Tensor encode(std::span<const float> samples, const TranscribeOptions& options) const {
    Tensor audio(DType::kFp32, find_input(mel_, "audio")->shape);
    std::ranges::copy(samples, static_cast<float*>(audio.data()));
    const CallOptions call{.cancelled = options.cancelled};
    const Tensor features = mel_.predict({{"audio", audio}}, call).at("melspectrogram_features");
    return encoder_.predict({{"melspectrogram_features", features}}, call).at("encoder_output_embeds");
  }

  /// Passes on the segments of one window, and returns how many of its samples are done with.
  std::int64_t transcribe_window(std::span<const float> samples, double start, bool is_last, TextDecoder& decoder,
                                 Request& request, const TranscribeOptions& options,
                                 FunctionRef<void(Segment)> emit) const {
    decoder.listen_to(encode(samples, options));
    // Only timestamps tell where to go on without cutting a word in two.
    request.is_timed = options.timestamps != Timestamps::kNone || !is_last;
    Hypothesis hypothesis = decode_window(decoder, vocabulary_, request);
    const auto was_cut = [&] {
      return !hypothesis.has_ended && !hypothesis.is_repetitive() && !hypothesis.is_silence();
    };
    if (was_cut() && !request.is_timed) {
      request.is_timed = true;
      hypothesis = decode_window(decoder, vocabulary_, request);
    }
    if (hypothesis.is_silence()) return std::ssize(samples);

    Segments segments =
        find_segments(hypothesis, vocabulary_, {start, seconds_of(std::ssize(samples)), seconds_of(kFrameSamples)});
    if (was_cut() && !segments.resume_frame && std::ssize(samples) > kSampleRate) {
      // One segment took more tokens than there is room for.
      return transcribe_window(samples.first(samples.size() / 2), start, false, decoder, request, options, emit);
    }
    if (!segments.whole.empty()) request.language = hypothesis.language;
    for (Segment& segment : segments.whole) emit(std::move(segment));
    return std::min<std::int64_t>(segments.resume_frame.value_or(INT32_MAX) * kFrameSamples, std::ssize(samples));
  }

  Heard run(AudioSource& audio, const TranscribeOptions& options, FunctionRef<void(Segment)> emit) const override {
    Request request{.prompt = encode_prompt(options.prompt),
                    .language = vocabulary_.is_multilingual() ? options.language : "en",
                    .translate = options.translate,
                    .temperature = options.temperature};
    TextDecoder decoder(decoder_, options.timestamps == Timestamps::kWord, options.cancelled);
    std::int64_t position = audio.position();
    AudioBuffer buffer(audio);
    while (true) {
      throw_if_cancelled(options.cancelled);
      buffer.drop_before(position);
      const bool is_last = buffer.reach(position + window_ + 1) <= position + window_;
      const std::span<const float> samples = buffer.view(position, position + window_);
      if (samples.empty()) return {request.language, seconds_of(position)};
      position += may_be_speech(samples)
                      ? transcribe_window(samples, seconds_of(position), is_last, decoder, request, options, emit)
                      : std::ssize(samples);
    }
  }

  Model mel_;
  Model encoder_;
  Model decoder_;
  std::int64_t window_;  ///< In samples.
  std::int64_t slots_;
  Vocabulary vocabulary_;
};

}  // namespace
}  // namespace whisper

std::unique_ptr<Transcriber> open_whisperkit(const SpeechBundle& bundle) {
  return std::make_unique<whisper::WhisperKit>(bundle);
}

}  // namespace milrun::tasks
