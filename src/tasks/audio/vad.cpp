#include "tasks/audio/vad.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "core/error.h"
#include "tasks/common/model_io.h"
#include "tasks/hub/resolve.h"

namespace milrun::tasks {
namespace {

/// Each call starts with this many samples of the one before.
constexpr std::int64_t kContext = 64;
constexpr std::int64_t kSileroHop = 512;

std::filesystem::path find_model(const std::string& name) {
  if (has_model_extension(name)) return resolve_model(name);
  const ModelFolder folder(name);
  const std::vector<std::string> models = folder.models();
  if (models.size() == 1) return folder.fetch(models[0]);
  const auto newest = std::find_if(models.rbegin(), models.rend(), [](const std::string& model) {
    return model.starts_with("silero-vad-unified-256ms-v") && model.ends_with(".mlmodelc");
  });
  return newest == models.rend() ? resolve_model(name) : folder.fetch(*newest);
}

/// Turns a probability for each hop into segments, with hysteresis between two thresholds.
class Segmenter {
 public:
  Segmenter(const VadOptions& options, double threshold, double hop)
      : options_(options),
        start_at_(threshold),
        end_below_(std::max(threshold - 0.15, threshold / 2)),
        hop_(hop),
        most_hops_(std::max(std::floor((options.max_speech - 2 * options.padding) / hop), 1.0)) {}

  void add(float probability) {
    const std::int64_t index = count_++;
    if (probability >= start_at_) {
      quiet_since_.reset();
      if (!begin_) begin_ = index;
    }
    if (!begin_) return;
    if (probability < end_below_) {
      if (!quiet_since_) quiet_since_ = index;
      if ((index - *quiet_since_) * hop_ >= options_.min_silence) return close(*quiet_since_ * hop_);
    }
    if (std::isinf(most_hops_)) return;
    recent_.push_back(probability);
    while (!quiet_since_ && recent_.size() > most_hops_) split();
  }

  std::vector<SpeechSpan> finish(double duration) {
    if (begin_) close(quiet_since_ ? *quiet_since_ * hop_ : duration);
    // Neighbours share a gap that is too short for the padding of both.
    std::vector<SpeechSpan> padded = spans_;
    for (std::size_t i = 0; i < spans_.size(); ++i) {
      const double earliest = i == 0 ? 0 : (spans_[i - 1].end + spans_[i].start) / 2;
      const double latest = i + 1 == spans_.size() ? duration : (spans_[i].end + spans_[i + 1].start) / 2;
      padded[i] = {to_sample(std::max(spans_[i].start - options_.padding, earliest)),
                   to_sample(std::min(spans_[i].end + options_.padding, latest))};
    }
    return padded;
  }

 private:
  static double to_sample(double seconds) { return seconds_of(std::llround(seconds * kSampleRate)); }

  void close(double end) {
    if (is_split_ || end - *begin_ * hop_ >= options_.min_speech) spans_.push_back({*begin_ * hop_, end});
    begin_.reset();
    quiet_since_.reset();
    recent_.clear();
    is_split_ = false;
  }

  /// Splits a segment that is too long, before the least likely hop of its second half.
  void split() {
    const auto most = static_cast<std::int64_t>(most_hops_);
    const auto weakest = std::min_element(recent_.begin() + (most + 1) / 2, recent_.begin() + most + 1);
    const std::int64_t end = *begin_ + (weakest - recent_.begin());
    spans_.push_back({*begin_ * hop_, end * hop_});
    recent_.erase(recent_.begin(), weakest);
    begin_ = end;
    is_split_ = true;
  }

  VadOptions options_;
  double start_at_;
  double end_below_;
  double hop_;
  double most_hops_;
  std::int64_t count_ = 0;
  std::optional<std::int64_t> begin_;
  std::optional<std::int64_t> quiet_since_;
  std::vector<float> recent_;  ///< Since `begin_`.
  bool is_split_ = false;      ///< The open segment continues another, and so is never too short.
  std::vector<SpeechSpan> spans_;
};

}  // namespace

void VadOptions::check() const {
  if (threshold && !(*threshold > 0 && *threshold <= 1)) {
    fail_input("the threshold is {}; it must be above 0, and at most 1", *threshold);
  }
  for (const auto& [name, seconds] :
       {std::pair{"shortest speech", min_speech}, {"shortest silence", min_silence}, {"padding", padding}}) {
    if (!(seconds >= 0) || std::isinf(seconds)) fail_input("the {} is {}; it must be 0 or more seconds", name, seconds);
  }
  if (!(max_speech > 2 * padding)) {
    fail_input("the longest speech is {}; it must be more than twice the padding, which is {}", max_speech, padding);
  }
}

VoiceDetector::VoiceDetector(const std::string& name, const Options& options)
    : path_(find_model(name)), model_(path_, options) {
  for (const std::string_view input : {"audio_input", "hidden_state", "cell_state"}) {
    if (!find_input(model_, input)) fail("{} is not a whole Silero model: it has no input '{}'", path_.string(), input);
  }
  for (const std::string_view output : {"vad_output", "new_hidden_state", "new_cell_state"}) {
    if (!find_output(model_, output))
      fail("{} is not a whole Silero model: it has no output '{}'", path_.string(), output);
  }
  const std::vector<std::int64_t>& shape = find_input(model_, "audio_input")->shape;
  hop_ = shape.size() == 2 && shape[0] == 1 ? shape[1] - kContext : 0;
  if (hop_ <= 0 || hop_ % kSileroHop != 0) {
    fail("{}: 'audio_input' must be [1, 576] or [1, 4160]: 64 samples, and a multiple of 512", path_.string());
  }
  at_place(path_.string(), [&] { check_floats_fit(shape); });
}

VoiceActivity VoiceDetector::detect(AudioSource& audio, const VadOptions& options,
                                    const std::function<bool()>& cancelled) const {
  options.check();
  VoiceActivity result{.step = seconds_of(hop_)};
  // A model with a longer hop gives the chance of speech anywhere in it. That is higher, and so is the default
  // threshold.
  Segmenter segmenter(options, options.threshold.value_or(hop_ == kSileroHop ? 0.5 : 0.85), result.step);
  std::vector<float> samples(kContext + hop_);
  TensorMap inputs{{"audio_input", Tensor::borrow(DType::kFp32, {1, kContext + hop_}, samples.data())},
                   {"hidden_state", Tensor(DType::kFp32, find_input(model_, "hidden_state")->shape)},
                   {"cell_state", Tensor(DType::kFp32, find_input(model_, "cell_state")->shape)}};
  const std::span<float> fresh = std::span(samples).subspan(kContext);
  while (const std::size_t count = audio.read(fresh)) {
    throw_if_cancelled(cancelled);
    std::ranges::fill(fresh.subspan(count), float{fresh[count - 1]});
    const TensorMap outputs = model_.predict(inputs);
    const std::vector<float> chances = outputs.at("vad_output").to_floats();
    if (chances.size() != 1 || !std::isfinite(chances[0])) {
      fail("{} gave no probability for {} at {:.3f} s", path_.string(), audio.name(), seconds_of(audio.position()));
    }
    segmenter.add(chances[0]);
    if (options.keep_probabilities) result.probabilities.push_back(chances[0]);
    inputs.set("hidden_state", outputs.at("new_hidden_state"));
    inputs.set("cell_state", outputs.at("new_cell_state"));
    std::ranges::copy(fresh.last(kContext), samples.begin());
  }
  result.duration = seconds_of(audio.position());
  result.segments = segmenter.finish(result.duration);
  return result;
}

}  // namespace milrun::tasks
