#include "tasks/audio/mel.h"

#include <kiss_fftr.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/error.h"
#include "tasks/audio/source.h"

namespace milrun::tasks {
namespace {

using Scale = MelOptions::Scale;

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels to reach 6.4 kHz.
double to_mel(double hz, Scale scale) {
  if (scale != Scale::kSlaney) return std::log1p(hz / 700);
  return hz < 1000 ? hz * 15 / 1000 : 15 + 27 * std::log(hz / 1000) / std::log(6.4);
}

double to_hz(double mel, Scale scale) {
  if (scale != Scale::kSlaney) return 700 * std::expm1(mel);
  return mel < 15 ? mel * 1000 / 15 : 1000 * std::pow(6.4, (mel - 15) / 27);
}

std::vector<float> make_window(const MelOptions& options) {
  using Shape = MelOptions::Shape;
  const int period = options.shape == Shape::kHann ? options.window : options.window - 1;
  std::vector<float> window(options.window);
  for (int i = 0; i < options.window; ++i) {
    const double cosine = std::cos(2 * std::numbers::pi * i / period);
    const double raised = options.shape == Shape::kHamming ? 0.54 - 0.46 * cosine : 0.5 - 0.5 * cosine;
    window[i] = static_cast<float>(options.gain * std::pow(raised, options.shape == Shape::kPovey ? 0.85 : 1));
  }
  return window;
}

/// The weight of each FFT bin in a band.
std::vector<float> make_band(const MelOptions& options, int band) {
  const Scale scale = options.scale;
  const double low = to_mel(options.low_hz, scale);
  const double spacing = (to_mel(options.high_hz, scale) - low) / (options.bands + 1);
  const auto on_axis = [&](double mel) { return scale == Scale::kKaldi ? mel : to_hz(mel, scale); };
  const double left = on_axis(low + spacing * band);
  const double centre = on_axis(low + spacing * (band + 1));
  const double right = on_axis(low + spacing * (band + 2));
  const double height = scale == Scale::kSlaney ? 2 / (right - left) : 1;
  std::vector<float> weights(options.fft / 2 + 1);
  for (std::size_t bin = 0; bin < weights.size(); ++bin) {
    const double at = on_axis(to_mel(static_cast<double>(bin) * kSampleRate / options.fft, scale));
    weights[bin] = height * std::max(0.0, std::min((at - left) / (centre - left), (right - at) / (right - centre)));
  }
  return weights;
}

void check(const MelOptions& o) {
  const auto require = [](bool holds, std::string_view rule) {
    if (!holds) fail_input("the front end's {}", rule);
  };
  require(o.bands >= 1 && o.bands <= 1024, fmt::format("bands must be from 1 to 1024, not {}", o.bands));
  require(o.fft >= 2 && o.fft <= 16384 && o.fft % 2 == 0, "fft must be even, and at most 16384");
  require(o.window >= 2 && o.window <= o.fft, fmt::format("window must be from 2 to its fft, which is {}", o.fft));
  require(o.hop >= 1 && o.hop <= kSampleRate, "hop must be from 1 to 16000");
  require(o.gain > 0 && o.gain <= 1e6, "gain must be above 0, and at most 1e6");
  require(o.preemphasis >= 0 && o.preemphasis <= 1, "preemphasis must be from 0 to 1");
  require(o.low_hz >= 0 && o.low_hz + 1 <= o.high_hz && o.high_hz <= kSampleRate / 2.0,
          "low and high must rise, from 0 to 8000 at most");
  require(o.floor >= 1e-37 && o.floor <= 1e6, "floor must be from 1e-37 to 1e6");
}

void take_logs(const MelOptions& options, std::span<float> values) {
  const auto floor = static_cast<float>(options.floor);
  const bool adds = options.log == MelOptions::Log::kAdd;
  for (float& value : values) value = std::log(adds ? value + floor : std::max(value, floor));
  if (options.log != MelOptions::Log::kWhisper || values.empty()) return;
  constexpr float kDecade = std::numbers::ln10_v<float>;
  const float lowest = std::ranges::max(values) - 8 * kDecade;
  for (float& value : values) value = (std::max(value, lowest) / kDecade + 4) / 4;
}

void normalize(MelOptions::Normalize how, std::span<float> band) {
  if (how == MelOptions::Normalize::kNone || band.empty()) return;
  const double mean = std::accumulate(band.begin(), band.end(), 0.0) / band.size();
  double divisor = 1;
  if (how == MelOptions::Normalize::kMeanAndDeviation && band.size() > 1) {
    double squares = 0;
    for (const float value : band) squares += (value - mean) * (value - mean);
    divisor = std::sqrt(squares / (band.size() - 1)) + 1e-5;
  }
  for (float& value : band) value = static_cast<float>((value - mean) / divisor);
}

/// Where `index` falls if the samples are mirrored about both ends, again and again.
std::int64_t reflect(std::int64_t index, std::int64_t size) {
  if (size == 1) return 0;
  index = std::abs(index) % (2 * size - 2);
  return index < size ? index : 2 * size - 2 - index;
}

}  // namespace

std::vector<float> MelFeatures::padded(std::int64_t width) const {
  std::vector<float> result(bands * width);
  for (std::int64_t band = 0; band < bands; ++band) {
    std::copy_n(values.begin() + band * frames, std::min(frames, width), result.begin() + band * width);
  }
  return result;
}

std::vector<float> MelFeatures::transposed() const {
  std::vector<float> result(values.size());
  for (std::int64_t band = 0; band < bands; ++band) {
    for (std::int64_t frame = 0; frame < frames; ++frame) result[frame * bands + band] = values[band * frames + frame];
  }
  return result;
}

MelFrontEnd::MelFrontEnd(const MelOptions& options) : options_(options) {
  check(options);
  window_ = make_window(options);
  for (int band = 0; band < options.bands; ++band) {
    std::vector<float> weights = make_band(options, band);
    while (!weights.empty() && weights.back() == 0) weights.pop_back();
    const auto first = std::ranges::find_if(weights, [](float weight) { return weight != 0; });
    bands_.push_back({static_cast<int>(first - weights.begin()), {first, weights.end()}});
  }
}

// Where the window lies within the FFT changes only the phases, so it always comes first.
void MelFrontEnd::fill_frame(std::span<const float> samples, std::int64_t frame, std::span<float> to) const {
  using Padding = MelOptions::Padding;
  const std::int64_t size = std::ssize(samples);
  const std::int64_t begin =
      frame * options_.hop - (options_.padding == Padding::kNone ? 0 : (options_.window + 1) / 2);
  const auto emphasis = static_cast<float>(options_.preemphasis);
  for (int i = 0; i < options_.window; ++i) {
    std::int64_t at = begin + i;
    if (at < 0 || at >= size) at = options_.padding == Padding::kReflect ? reflect(at, size) : -1;
    to[i] = at < 0 ? 0 : at == 0 || options_.per_frame ? samples[at] : samples[at] - emphasis * samples[at - 1];
  }
  if (options_.per_frame) {
    const auto mean = static_cast<float>(std::accumulate(to.begin(), to.end(), 0.0) / options_.window);
    for (float& sample : to) sample -= mean;
    for (int i = options_.window - 1; i >= 0; --i) to[i] -= emphasis * to[std::max(i - 1, 0)];
  }
  for (int i = 0; i < options_.window; ++i) to[i] *= window_[i];
}

MelFeatures MelFrontEnd::operator()(std::span<const float> samples) const {
  // The plan holds scratch space, so each call has its own.
  std::size_t plan_size = 0;
  kiss_fftr_alloc(options_.fft, 0, nullptr, &plan_size);
  std::vector<std::byte> plan_memory(plan_size);
  kiss_fftr_cfg plan = kiss_fftr_alloc(options_.fft, 0, plan_memory.data(), &plan_size);

  const std::int64_t frames = options_.frames_of(std::ssize(samples));
  MelFeatures features{options_.bands, frames, std::vector<float>(options_.bands * frames)};
  std::vector<float> signal(options_.fft);
  std::vector<kiss_fft_cpx> spectrum(options_.fft / 2 + 1);
  std::vector<float> power(spectrum.size());
  for (std::int64_t frame = 0; frame < frames; ++frame) {
    fill_frame(samples, frame, std::span(signal).first(options_.window));
    if (std::ranges::all_of(signal, [](float sample) { return sample == 0; })) continue;  // As in a window's padding.
    kiss_fftr(plan, signal.data(), spectrum.data());
    std::ranges::transform(spectrum, power.begin(), [](kiss_fft_cpx bin) { return bin.r * bin.r + bin.i * bin.i; });
    for (int index = 0; index < options_.bands; ++index) {
      const Band& band = bands_[index];
      features.values[index * frames + frame] =
          std::inner_product(band.weights.begin(), band.weights.end(), power.begin() + band.first, 0.0F);
    }
  }
  take_logs(options_, features.values);
  for (int band = 0; band < options_.bands; ++band) {
    normalize(options_.normalize, std::span(features.values).subspan(band * frames, frames));
  }
  return features;
}

}  // namespace milrun::tasks
