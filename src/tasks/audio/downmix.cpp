#include "tasks/audio/downmix.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace milrun::tasks {
namespace {

/// A new mix fades in over this many frames, since a sudden one would click.
constexpr std::size_t kFade = 128;

/// The covariance of two signals, each a function of a frame. It leaves out their means, since a DC offset is
/// inaudible.
template <class First, class Second>
double covariance(std::span<const float> block, std::size_t channels, const First& first, const Second& second) {
  double sum_first = 0;
  double sum_second = 0;
  double products = 0;
  for (std::size_t at = 0; at < block.size(); at += channels) {
    const double a = first(block.subspan(at, channels));
    const double b = second(block.subspan(at, channels));
    sum_first += a;
    sum_second += b;
    products += a * b;
  }
  const double share = static_cast<double>(channels) / static_cast<double>(block.size());
  return (products - sum_first * sum_second * share) * share;
}

template <class Signal>
double variance(std::span<const float> block, std::size_t channels, const Signal& signal) {
  return std::max(covariance(block, channels, signal, signal), 0.0);
}

auto channel(std::size_t index) {
  return [index](std::span<const float> frame) { return frame[index]; };
}

auto signed_sum(const std::vector<double>& signs) {
  return
      [&](std::span<const float> frame) { return std::inner_product(frame.begin(), frame.end(), signs.begin(), 0.0); };
}

}  // namespace

double Downmix::Mix::of(std::span<const float> frame) const { return signed_sum(signs)(frame) / divisor; }

Downmix::Downmix(int channels) : mix_{std::vector<double>(channels, 1), static_cast<double>(channels)} {}

void Downmix::choose_mix(std::span<const float> block) {
  const std::size_t channels = mix_.signs.size();
  std::vector<double> powers(channels);
  for (std::size_t i = 0; i < channels; ++i) powers[i] = variance(block, channels, channel(i));
  const std::size_t loudest = std::ranges::max_element(powers) - powers.begin();
  follows_sound_ = powers[loudest] > 0;
  if (!follows_sound_) return;

  // One channel among silent ones comes out at half its level, as it does from stereo.
  double active = 0;
  for (const double power : powers) active += std::sqrt(power / powers[loudest]);
  mix_.divisor = std::min(static_cast<double>(channels), 2 * active);

  // Inverted channels stay so for as long as that is louder than the plain sum.
  const std::vector<double> plain(channels, 1);
  double power = variance(block, channels, signed_sum(plain));
  if (const double kept = mix_.signs == plain ? 0 : variance(block, channels, signed_sum(mix_.signs)); kept > power) {
    power = kept;
  } else {
    mix_.signs = plain;
  }
  // The powers of uncorrelated channels add up. If the sum has under half of that, as equally loud stereo does below a
  // correlation of -0.5, channels are cancelling, and those that oppose the loudest are inverted.
  if (power >= std::reduce(powers.begin(), powers.end()) / 2) return;
  for (std::size_t i = 0; i < channels; ++i)
    mix_.signs[i] = covariance(block, channels, channel(i), channel(loudest)) < 0 ? -1 : 1;
  // The first channel keeps its sign, whichever is the loudest.
  const double first = mix_.signs[0];
  for (double& sign : mix_.signs) sign *= first;
}

std::span<float> Downmix::operator()(std::span<float> block) {
  const std::size_t channels = mix_.signs.size();
  if (channels == 1 || block.empty()) return block;
  const Mix before = mix_;
  const bool may_fade = follows_sound_;
  choose_mix(block);
  const std::size_t fade = may_fade && mix_ != before ? kFade : 0;
  const std::size_t frames = block.size() / channels;
  for (std::size_t i = 0; i < frames; ++i) {
    const std::span<const float> frame = block.subspan(i * channels, channels);
    const double sample = mix_.of(frame);
    block[i] = static_cast<float>(i < fade ? std::lerp(before.of(frame), sample, double(i) / kFade) : sample);
  }
  return block.first(frames);
}

}  // namespace milrun::tasks
