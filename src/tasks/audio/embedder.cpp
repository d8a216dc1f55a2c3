#include "tasks/audio/embedder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "tasks/audio/buffer.h"
#include "tasks/audio/loudness.h"
#include "tasks/audio/preprocessor.h"
#include "tasks/common/features.h"
#include "tasks/common/model_io.h"
#include "tasks/tokenizer/lookup.h"

namespace milrun::tasks {
namespace {

/// The window of a model that takes any length.
constexpr std::int64_t kLongestWindow = 30 * kSampleRate;
/// The shortest input for such a model, which may declare lengths that its convolutions are too wide for.
constexpr std::int64_t kShortestWindow = kSampleRate / 2;

bool is_float(const Feature& feature) {
  return feature.dtype == DType::kFp16 || feature.dtype == DType::kFp32 || feature.dtype == DType::kFp64;
}

bool is_flexible(const Feature& input, std::size_t axis) {
  return axis < input.ranges.size() && input.ranges[axis].low != input.ranges[axis].high;
}

/// The axes whose size is not 1. A flexible first axis of size 1 is a batch, unless it is the only axis.
std::vector<std::size_t> long_axes(const Feature& feature) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < feature.shape.size(); ++axis) {
    const bool may_be_batch = axis == 0 && feature.shape.size() > 1;
    if (feature.shape[axis] != 1 || (is_flexible(feature, axis) && !may_be_batch)) axes.push_back(axis);
  }
  return axes;
}

/// Whether `size` is what strided convolutions leave of that many frames.
bool is_subsampled(std::int64_t size, std::int64_t frames) {
  return std::ranges::any_of(std::vector{1, 2, 4, 6, 8}, [&](int by) { return std::abs(size - frames / by) <= 2; });
}

/// Scales to a mean of 0 and a deviation of 1, with the epsilon of transformers' Wav2Vec2FeatureExtractor.
void standardize(std::span<float> samples) {
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size();
  for (float& sample : samples) sample = static_cast<float>(sample - mean);
  const double deviation = std::sqrt(power_of(samples) + 1e-7);
  for (float& sample : samples) sample = static_cast<float>(sample / deviation);
}

}  // namespace

class AudioEmbedder::Pool {
 public:
  explicit Pool(bool takes_max) : takes_max_(takes_max) {}

  /// `row` has an element at every `stride`.
  void add(const float* row, std::int64_t width, std::int64_t stride, double weight) {
    if (values_.empty()) values_.resize(width, takes_max_ ? -INFINITY : 0);
    if (std::ssize(values_) != width) fail("its vectors have {} elements, and then {}", values_.size(), width);
    for (std::int64_t i = 0; i < width; ++i) {
      const double value = row[i * stride];
      if (!std::isfinite(value)) fail("it gave {}; the front end may not be the one that it was trained with", value);
      values_[i] = takes_max_ ? std::max(values_[i], value) : values_[i] + weight * value;
    }
    weight_ += weight;
  }

  std::vector<float> result(bool normalize) const {
    const double length = std::sqrt(std::inner_product(values_.begin(), values_.end(), values_.begin(), 0.0));
    const double divisor = normalize && length > 0 ? length : takes_max_ ? 1 : weight_;
    std::vector<float> result(values_.size());
    std::ranges::transform(values_, result.begin(), [&](double value) { return static_cast<float>(value / divisor); });
    return result;
  }

 private:
  bool takes_max_;
  std::vector<double> values_;
  double weight_ = 0;
};

AudioEmbedder::AudioEmbedder(const std::string& name, const Options& model_options, AudioEmbedderOptions options)
    : AudioEmbedder(name, ModelFolder(name), model_options, std::move(options)) {}

AudioEmbedder::AudioEmbedder(std::string name, const ModelFolder& bundle, const Options& model_options,
                             AudioEmbedderOptions options)
    : name_(std::move(name)), model_(bundle.fetch(bundle.only_model()), model_options), options_(std::move(options)) {
  if (!options_.pooling.empty() && options_.pooling != "mean" && options_.pooling != "max") {
    fail_input("the pooling of audio is 'mean' or 'max', not '{}'", options_.pooling);
  }
  std::vector<ModelFolder> folders = folders_beside(ModelFolder(bundle.name_of(bundle.only_model())));
  folders.push_back(bundle);
  at_place(name_, [&] {
    choose_inputs(folders);
    choose_output(folders);
  });
}

void AudioEmbedder::choose_inputs(const std::vector<ModelFolder>& folders) {
  const Feature* signal = nullptr;
  if (!model_.function().states.empty()) fail("keeps a state, and so cannot embed a recording");
  for (const Feature& input : model_.function().inputs) {
    if (input.default_value) continue;
    const std::size_t axes = long_axes(input).size();
    if (!signal && is_float(input) && input.color == ColorLayout::kNone && (axes == 1 || axes == 2)) {
      signal = &input;
    } else if (length_input_.empty() && axes == 0 && input.name.find("len") != std::string::npos) {
      length_input_ = input.name;
    } else {
      fail("its input '{}' is not the features or the samples of one recording, nor their length", input.name);
    }
  }
  if (!signal) fail("takes neither features nor samples");
  input_ = signal->name;
  shape_ = signal->shape;
  if (options_.front_end.empty()) options_.front_end = configured_front_end(folders);
  choose_front_end(*signal);
  least_length_ = shape_[time_axis_];
  if (is_flexible(*signal, time_axis_)) {
    const DimRange range = signal->ranges[time_axis_];
    shape_[time_axis_] =
        std::max(range.low, std::min(range.high < 0 ? INT64_MAX : range.high, length_of(kLongestWindow)));
    least_length_ = std::clamp(length_of(kShortestWindow), range.low, shape_[time_axis_]);
  }
  if (shape_[time_axis_] < 1) fail("its input '{}' has no room for audio", input_);
  check_floats_fit(shape_);
  check_floats_fit({samples_for(shape_[time_axis_])});
}

void AudioEmbedder::choose_front_end(const Feature& input) {
  const std::vector<std::size_t> axes = long_axes(input);
  const std::string& text = options_.front_end;
  if (text.starts_with(kPlainSamples) && text != kPlainSamples && text != kNormalizedSamples)
    fail_input("a front end of samples is '{}' or '{}', not '{}'", kPlainSamples, kNormalizedSamples, text);
  if (text.starts_with(kPlainSamples) != (axes.size() == 1)) {
    fail_input("its input '{}' has shape [{}], so it takes {}, and not the front end '{}'", input_,
               fmt::join(shape_, ", "), axes.size() == 1 ? "samples" : "features", text);
  }
  time_axis_ = axes[0];
  if (axes.size() == 1) return;

  // The bands are the fixed axis, or the shorter one, unless the front end says how many there are.
  const std::int64_t first = shape_[axes[0]];
  const std::int64_t second = shape_[axes[1]];
  bands_come_first_ = is_flexible(input, axes[1]) || (!is_flexible(input, axes[0]) && first < second);
  const std::int64_t guess = bands_come_first_ ? first : second;
  const MelOptions mel = MelOptions::parse(text, std::min<std::int64_t>(guess, INT32_MAX));
  if (mel.bands != first && mel.bands != second) {
    fail_input("its input '{}' has shape [{}], which does not take {} bands", input_, fmt::join(shape_, ", "),
               mel.bands);
  }
  if (mel.bands != guess) bands_come_first_ = !bands_come_first_;
  time_axis_ = axes[bands_come_first_ ? 1 : 0];
  front_end_.emplace(mel);
}

void AudioEmbedder::choose_output(const std::vector<ModelFolder>& folders) {
  const Feature* chosen = nullptr;
  for (const Feature& output : model_.function().outputs) {
    if (is_float(output) && (!chosen || output.name == "embedding")) chosen = &output;
  }
  if (!chosen) fail("has no output of floats");
  output_ = chosen->name;
  // Time comes before the vector, unless only the last axis can be time.
  const std::vector<std::size_t> axes = long_axes(*chosen);
  if (axes.size() != 2) return;
  const std::int64_t frames = front_end_ ? shape_[time_axis_] : shape_[time_axis_] / MelOptions().hop;
  const auto may_be_time = [&](std::int64_t size) { return size < 0 || is_subsampled(size, frames); };
  output_time_comes_last_ = may_be_time(chosen->shape[axes[1]]) && !may_be_time(chosen->shape[axes[0]]);
  if (options_.pooling.empty()) options_.pooling = configured_pooling(folders);
  // Other rows, such as a class token and patches, or the speakers of a meeting, have no natural mean.
  if (options_.pooling.empty() && !output_time_comes_last_ && !may_be_time(chosen->shape[axes[0]])) {
    fail_input(
        "its output '{}' has shape [{}], which is not one vector, nor one for each frame; to pool its rows, choose a "
        "--pooling of mean or max",
        output_, fmt::join(chosen->shape, ", "));
  }
}

std::int64_t AudioEmbedder::samples_for(std::int64_t length) const {
  return front_end_ ? front_end_->options().samples_for(length) : length;
}

std::int64_t AudioEmbedder::length_of(std::int64_t samples) const {
  return front_end_ ? front_end_->options().frames_of(samples) : samples;
}

void AudioEmbedder::add_window(std::span<const float> samples, std::int64_t seen, Pool& pool,
                               const CallOptions& call) const {
  const std::int64_t real_length = std::max<std::int64_t>(length_of(std::ssize(samples)), 1);
  std::vector<std::int64_t> shape = shape_;
  const std::int64_t length = shape[time_axis_] = std::max(real_length, least_length_);
  std::vector<float> values(samples.begin(), samples.end());
  if (options_.front_end == kNormalizedSamples) standardize(values);
  // A short window is padded. The features are padded with zeros if the model is told the length, or if silence would
  // distort their normalization. Otherwise the samples are padded with silence.
  const bool pads_features =
      !length_input_.empty() || (front_end_ && front_end_->options().normalize != MelOptions::Normalize::kNone);
  values.resize(std::max<std::size_t>(values.size(), samples_for(pads_features ? real_length : length)));
  if (front_end_) {
    const MelFeatures mel = (*front_end_)(values);
    values = bands_come_first_ ? mel.padded(length) : mel.transposed();
  }
  values.resize(length * (front_end_ ? front_end_->options().bands : 1));
  TensorMap inputs{{input_, Tensor(shape, values)}};
  if (!length_input_.empty()) {
    inputs.set(length_input_, one_integer(find_input(model_, length_input_)->shape, real_length));
  }

  const Tensor output = model_.predict(inputs, call).at(output_);
  const std::vector<std::int64_t> sizes = long_axes(output.shape());
  if (sizes.empty() || sizes.size() > 2 || output.size() == 0) {
    fail("its output '{}' has shape [{}]: no vector, nor one for each frame", output_, fmt::join(output.shape(), ", "));
  }
  const std::int64_t width = output_time_comes_last_ ? sizes.front() : sizes.back();
  const std::int64_t rows = output.size() / width;
  const std::vector<float> vectors = output.to_floats();
  // Each vector weighs as much as the new, real audio that it covers.
  const double covered = static_cast<double>(length) / rows;
  const double seen_length = static_cast<double>(seen) * real_length / samples.size();
  for (std::int64_t row = 0; row < rows; ++row) {
    const double weight = std::min<double>((row + 1) * covered, real_length) - std::max(row * covered, seen_length);
    if (weight <= 0) continue;
    pool.add(&vectors[output_time_comes_last_ ? row : row * width], width, output_time_comes_last_ ? rows : 1, weight);
  }
}

AudioEmbedding AudioEmbedder::embed(AudioSource& source, const std::function<bool()>& cancelled) const {
  const std::int64_t window = samples_for(shape_[time_axis_]);
  AudioBuffer audio(source);
  Pool pool(options_.pooling == "max");
  std::int64_t done = 0;
  for (std::int64_t end = 0; (end = audio.reach(done + window)) > done; done = end) {
    // The last window reaches back over audio that was seen, rather than on into silence.
    const std::int64_t begin = std::max<std::int64_t>(end - window, 0);
    audio.drop_before(begin);
    const std::span<const float> samples = audio.view(begin, end);
    at_place(name_, [&] { add_window(samples, done - begin, pool, {.cancelled = cancelled}); });
  }
  if (done == 0) fail_input("{}: has no samples to embed", source.name());
  return {pool.result(options_.normalize), seconds_of(done)};
}

}  // namespace milrun::tasks
