// Log-mel features of 16 kHz samples.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace milrun::tasks {

/// The defaults are Whisper's. Lengths are in samples.
struct MelOptions {
  enum class Shape : std::uint8_t { kHann, kSymmetricHann, kHamming, kPovey };
  /// With padding, frame i is centred on sample i * hop, and n samples give n / hop frames.
  enum class Padding : std::uint8_t { kReflect, kZeros, kNone };
  /// Slaney's bands have equal areas, and the others equal heights. Kaldi's are triangles in mels, not in hertz.
  enum class Scale : std::uint8_t { kSlaney, kHtk, kKaldi };
  enum class Log : std::uint8_t {
    kWhisper,  ///< log10 of at least `floor`, raised to the largest less 8, and then (x + 4) / 4.
    kAdd,      ///< ln(x + floor)
    kMax,      ///< ln(max(x, floor))
  };
  /// Of each band, over the frames.
  enum class Normalize : std::uint8_t { kNone, kMean, kMeanAndDeviation };

  static MelOptions whisper(int bands) { return {.bands = bands}; }
  static MelOptions parakeet(int bands);
  static MelOptions kaldi(int bands);
  /// Reads "whisper", "parakeet" or "kaldi", and then any changes, as in "kaldi,shape=hamming,normalize=mean".
  static MelOptions parse(std::string_view text, int bands);

  /// The fewest samples that give this many frames.
  std::int64_t samples_for(std::int64_t frames) const;
  std::int64_t frames_of(std::int64_t samples) const;

  int bands = 80;
  int window = 400;
  int hop = 160;
  int fft = 400;
  Shape shape = Shape::kHann;
  Padding padding = Padding::kReflect;
  double gain = 1;
  double preemphasis = 0;
  /// As Kaldi does: each frame loses its mean, and is pre-emphasised on its own.
  bool per_frame = false;
  Scale scale = Scale::kSlaney;
  double low_hz = 0;
  double high_hz = 8000;
  Log log = Log::kWhisper;
  double floor = 1e-10;
  Normalize normalize = Normalize::kNone;
};

struct MelFeatures {
  /// [bands, width], with zeros after the last frame. `width` is at least `frames`.
  std::vector<float> padded(std::int64_t width) const;
  /// [frames, bands]
  std::vector<float> transposed() const;

  std::int64_t bands = 0;
  std::int64_t frames = 0;
  std::vector<float> values;  ///< [bands, frames]
};

/// It is immutable: any number of threads may call it.
class MelFrontEnd {
 public:
  /// Throws if the options make no sense.
  explicit MelFrontEnd(const MelOptions& options);

  const MelOptions& options() const { return options_; }
  MelFeatures operator()(std::span<const float> samples) const;

 private:
  /// The weights of one band, which are zero before bin `first` and after their end.
  struct Band {
    int first = 0;
    std::vector<float> weights;
  };

  void fill_frame(std::span<const float> samples, std::int64_t frame, std::span<float> to) const;

  MelOptions options_;
  std::vector<float> window_;
  std::vector<Band> bands_;
};

}  // namespace milrun::tasks
