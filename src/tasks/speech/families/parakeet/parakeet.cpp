// Parakeet TDT, a transducer that predicts each token with its duration. The encoder takes overlapping windows of 15 s.
// Each is decoded greedily, corrected by the VAD (gaps.h), and merged with the window before (windows.h).
#include "tasks/speech/families/parakeet/parakeet.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <span>

#include "core/checked.h"
#include "core/error.h"
#include "tasks/audio/buffer.h"
#include "tasks/audio/loudness.h"
#include "tasks/audio/mel.h"
#include "tasks/common/model_io.h"
#include "tasks/speech/families/parakeet/gaps.h"
#include "tasks/speech/families/parakeet/tokens.h"
#include "tasks/speech/families/parakeet/vocabulary.h"
#include "tasks/speech/families/parakeet/windows.h"

namespace milrun::tasks::parakeet {
namespace {

constexpr std::int64_t kSubsampling = 8;
constexpr int kMostTokensOnFrame = 10;
/// The features are normalised over the clip, which takes some frames to make sense.
constexpr std::int64_t kShortestClip = kSampleRate * 3 / 10;

std::optional<Model> open_preprocessor(const SpeechBundle& bundle) {
  if (!bundle.find("Preprocessor")) return std::nullopt;
  return bundle.open("Preprocessor", {"audio_signal", "audio_length"}, {"mel", "mel_length"});
}

std::int64_t length_of(const TensorMap& outputs, std::string_view name) {
  const double length = number_of(outputs, name);
  if (length < 0) fail("the output '{}' is {}, which is no length", name, length);
  return static_cast<std::int64_t>(length);
}

/// The encoder's output for a window.
struct Encoded {
  Tensor frame(std::int64_t index) const {
    std::vector<float> column(width);
    for (std::int64_t row = 0; row < width; ++row) column[row] = values[row * columns + index];
    return {{1, width, 1}, column};
  }

  std::vector<float> values;  ///< [width, columns]
  std::int64_t width = 0;
  std::int64_t columns = 0;
  std::int64_t frames = 0;  ///< The columns that come from real audio.
};

class Parakeet final : public Transcriber {
 public:
  explicit Parakeet(const SpeechBundle& bundle)
      : name_(bundle.folder.name_of()),
        vocabulary_(bundle),
        joint_(bundle.open(bundle.find("JointDecisionv3") ? "JointDecisionv3" : "JointDecision",
                           {"encoder_step", "decoder_step"}, {"token_id", "token_prob", "duration"})),
        decoder_(bundle.open("Decoder", {"targets", "h_in", "c_in"}, {"decoder", "h_out", "c_out"})),
        preprocessor_(open_preprocessor(bundle)),
        encoder_(bundle.open("Encoder", {"mel", "mel_length"}, {"encoder"})),
        mel_shape_(at_place(name_, [&] { return largest_shape(encoder_, "mel", 3); })),
        state_shape_(at_place(name_, [&] { return largest_shape(decoder_, "h_in", 3); })),
        front_end_(MelOptions::parakeet(static_cast<int>(mel_shape_[1]))),
        window_samples_(front_end_.options().samples_for(mel_shape_[2] - 1)) {
    if (window_samples_ < 2 * kSampleRate) fail("{}: Encoder takes only {} frames of 10 ms", name_, mel_shape_[2]);
    at_place(name_, [&] { check_floats_fit({window_samples_}); });
    offers_ = {.family = "Parakeet", .segment_times = true, .word_times = true};
  }

 private:
  RunSummary run(AudioSource& source, const TranscribeOptions& options,
                 FunctionRef<void(Segment)> emit) const override {
    const CallOptions call{.cancelled = options.cancelled};
    AudioBuffer audio(source);
    Sentences sentences(emit);
    EnergyVad vad(audio, source.position());
    const auto transcribe_window = [&](const Window& window) {
      std::vector<Token> decoded = transcribe_range(audio, window.begin, window.end, call);
      if (options.reference_decoding) return decoded;
      const std::vector<SampleRange> regions = vad.between(window.begin, window.end);
      drop_hallucinations(decoded, regions);
      for (const SampleRange& gap : find_gaps(window, decoded, regions)) {
        fill_gap(decoded, transcribe_range(audio, gap.begin, gap.end, call));
      }
      return decoded;
    };
    Window window = first_window(audio, window_samples_);
    std::vector<Token> tokens = transcribe_window(window);
    while (!window.is_last) {
      const Window next = next_window(audio, window, window_samples_);
      merge_windows(tokens, transcribe_window(next), next.shared_from / kFrameSamples, window.end / kFrameSamples);
      // No later window can change what lies before this one.
      const auto open =
          std::ranges::find_if(tokens, [&](const Token& t) { return t.frame * kFrameSamples >= next.begin; });
      for (const Token& token : std::span(tokens.begin(), open)) sentences.add(token);
      tokens.erase(tokens.begin(), open);
      audio.drop_before(next.begin);
      window = next;
    }
    for (const Token& token : tokens) sentences.add(token);
    sentences.finish();
    return {.duration = seconds_of(source.position())};
  }

  std::vector<Token> transcribe_range(AudioBuffer& audio, std::int64_t begin, std::int64_t end,
                                      const CallOptions& call) const {
    throw_if_cancelled(call.cancelled);
    const std::span<const float> samples = audio.view(begin, end);
    if (is_silent(samples)) return {};
    return at_place(name_, [&] { return decode(encode(samples, call), begin / kFrameSamples, call); });
  }

  /// The encoder's inputs.
  TensorMap features_of(std::span<const float> samples, const CallOptions& call) const {
    const std::int64_t length = std::max<std::int64_t>(std::ssize(samples), kShortestClip);
    std::vector<float> padded(samples.begin(), samples.end());
    padded.resize(window_samples_);
    if (preprocessor_) {
      const TensorMap outputs = preprocessor_->predict(
          {{"audio_signal", Tensor({1, window_samples_}, padded)}, {"audio_length", one_integer({1}, length)}}, call);
      return {{"mel", outputs.at("mel")}, {"mel_length", outputs.at("mel_length")}};
    }
    const MelFeatures mel = front_end_(std::span(padded).first(length));
    return {{"mel", Tensor(mel_shape_, mel.padded(mel_shape_[2]))}, {"mel_length", one_integer({1}, mel.frames)}};
  }

  Encoded encode(std::span<const float> samples, CallOptions call) const {
    const TensorMap features = features_of(samples, call);
    std::int64_t frames = std::min(ceil_div(length_of(features, "mel_length"), kSubsampling),
                                   ceil_div(std::ssize(samples), kFrameSamples));
    call.unread = {{.name = "encoder", .axis = -1, .begin = frames}};
    const TensorMap outputs = encoder_.predict(features, call);
    const Tensor& encoded = outputs.at("encoder");
    const std::vector<std::int64_t>& shape = encoded.shape();
    if (shape.size() != 3 || shape[0] != 1 || shape[2] != ceil_div(mel_shape_[2], kSubsampling)) {
      fail("Encoder gave shape [{}], not [1, width, {}]", fmt::join(shape, ", "),
           ceil_div(mel_shape_[2], kSubsampling));
    }
    if (outputs.find("encoder_length")) frames = std::min(frames, length_of(outputs, "encoder_length"));
    return {encoded.to_floats(), shape[1], shape[2], std::min(frames, shape[2])};
  }

  /// Runs the prediction network on a token, from the state in `before`.
  TensorMap predict_after(std::int32_t token, const TensorMap& before, const CallOptions& call) const {
    TensorMap inputs{
        {"targets", one_integer({1, 1}, token)}, {"h_in", before.at("h_out")}, {"c_in", before.at("c_out")}};
    if (find_input(decoder_, "target_length")) inputs.set("target_length", one_integer({1}, 1));
    return decoder_.predict(inputs, call);
  }

  std::vector<Token> decode(const Encoded& encoded, std::int64_t first_frame, const CallOptions& call) const {
    CallOptions joint_call = call;
    for (const char* name : {"top_k_ids", "top_k_logits"}) {
      if (find_output(joint_, name)) joint_call.unread.push_back({name});
    }
    const std::int32_t blank = vocabulary_.blank();
    const Tensor zeros(DType::kFp32, state_shape_);
    TensorMap prediction = predict_after(blank, {{"h_out", zeros}, {"c_out", zeros}}, call);
    std::vector<Token> tokens;
    int on_frame = 0;
    for (std::int64_t frame = 0; frame < encoded.frames;) {
      const TensorMap choice = joint_.predict(
          {{"encoder_step", encoded.frame(frame)}, {"decoder_step", prediction.at("decoder")}}, joint_call);
      const auto id = static_cast<std::int32_t>(number_of(choice, "token_id"));
      const auto duration = std::max(static_cast<std::int32_t>(number_of(choice, "duration")), 0);
      const auto probability = static_cast<float>(number_of(choice, "token_prob"));
      if (id < 0 || id > blank) {
        fail("the model wrote token {}, so {}, with {} pieces, is not its vocabulary", id, vocabulary_.path.string(),
             blank);
      }
      if (id != blank) {
        tokens.push_back({id, vocabulary_.texts[id], first_frame + frame, duration, probability});
        prediction = predict_after(id, prediction, call);
      }
      if (id != blank && duration == 0 && ++on_frame < kMostTokensOnFrame) continue;
      frame += std::max(duration, 1);
      on_frame = 0;
    }
    return tokens;
  }

  std::string name_;
  // The small parts come first, so that a fault in one is found before the encoder is fetched.
  Vocabulary vocabulary_;
  Model joint_;
  Model decoder_;
  std::optional<Model> preprocessor_;
  Model encoder_;
  std::vector<std::int64_t> mel_shape_;
  std::vector<std::int64_t> state_shape_;
  MelFrontEnd front_end_;
  std::int64_t window_samples_;
};

}  // namespace
}  // namespace milrun::tasks::parakeet

namespace milrun::tasks {

std::unique_ptr<Transcriber> open_parakeet(const SpeechBundle& bundle) {
  return std::make_unique<parakeet::Parakeet>(bundle);
}

}  // namespace milrun::tasks
