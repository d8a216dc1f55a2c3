// From several channels to one.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace milrun::tasks {

/// Takes the mean of the channels, except where that would lose the sound. Channels that cancel the loudest one are
/// inverted, and if most channels are silent, the sum is divided by less than their number.
class Downmix {
 public:
  explicit Downmix(int channels);

  /// Chooses the mix for a block of interleaved samples, and writes the result over the block's start.
  std::span<float> operator()(std::span<float> block);

 private:
  struct Mix {
    double of(std::span<const float> frame) const;

    std::vector<double> signs;
    double divisor = 1;

    bool operator==(const Mix&) const = default;
  };

  void choose_mix(std::span<const float> block);

  Mix mix_;
  bool follows_sound_ = false;
};

}  // namespace milrun::tasks
