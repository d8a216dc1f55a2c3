#include "tasks/audio/source.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "tasks/audio/decoder.h"
#include "tasks/audio/downmix.h"
#include "tasks/common/model_io.h"

namespace milrun::tasks {
namespace {

constexpr double kLowestRate = 1000;
constexpr double kHighestRate = 10e6;
/// Recorders of floats can go some way over full scale. 60 dB over, the numbers are integers that nobody scaled.
constexpr float kLargestSample = 1000;
/// The mix of the channels is chosen for a block at a time.
constexpr double kBlockSeconds = 0.5;
constexpr std::int64_t kMostBlockSamples = 1 << 20;

class SampleDecoder final : public Decoder {
 public:
  SampleDecoder(std::span<const float> samples, double hertz, int channel_count) : samples_(samples) {
    if (channel_count < 1 || samples.size() % channel_count != 0) {
      fail_input("{} samples do not make {} channels", samples.size(), channel_count);
    }
    rate = hertz;
    channels = channel_count;
    frames = samples.size() / channels;
  }

  std::int64_t read(float* to, std::int64_t count) override {
    const std::size_t size = std::min<std::size_t>(count * channels, samples_.size());
    std::copy_n(samples_.begin(), size, to);
    samples_ = samples_.subspan(size);
    return size / channels;
  }

 private:
  std::span<const float> samples_;
};

}  // namespace

struct AudioSource::Impl {
  template <class Open>
  Impl(std::string source_name, const Open& open)
      : name(std::move(source_name)), decoder(at_place(name, open)), downmix(decoder->channels) {
    if (!(decoder->rate >= kLowestRate && decoder->rate <= kHighestRate)) {
      fail_input("{}: has {} samples a second; the rate must be from {} to {}", name, decoder->rate, kLowestRate,
                 kHighestRate);
    }
    const std::int64_t samples = std::llround(kBlockSeconds * decoder->rate) * decoder->channels;
    block.resize(std::max<std::int64_t>(std::min(samples, kMostBlockSamples), decoder->channels));
    if (decoder->rate == kSampleRate) return;
    soxr_error_t error = nullptr;
    resampler.reset(soxr_create(decoder->rate, kSampleRate, 1, &error, nullptr, nullptr, nullptr));
    if (error) fail_environment("{}: cannot be resampled: {}", name, error);
  }

  /// Decodes a block, and leaves the mix of its channels in `pending`.
  void decode() {
    const int channels = decoder->channels;
    const std::int64_t room = std::ssize(block) / channels;
    std::int64_t count = 0;
    while (count < room && !is_decoded) {
      const std::int64_t more = decoder->read(&block[count * channels], room - count);
      is_decoded = more == 0;
      count += more;
    }
    const std::span<float> samples = std::span(block).first(count * channels);
    const auto wild =
        std::ranges::find_if_not(samples, [](float sample) { return std::abs(sample) <= kLargestSample; });
    if (wild != samples.end()) {
      const std::int64_t frame = decoded + (wild - samples.begin()) / channels;
      fail_input("has a sample of {} at {:.3f} s; samples must be finite, with full scale at 1",
                 std::isnan(*wild) ? "NaN" : fmt::format("{}", *wild), frame / decoder->rate);
    }
    decoded += count;
    ended = count == 0;
    pending = downmix(samples);
  }

  std::size_t read(std::span<float> samples) {
    std::size_t done = 0;
    while (done < samples.size()) {
      if (pending.empty() && !ended) decode();
      std::size_t used = std::min(pending.size(), samples.size() - done);
      std::size_t made = used;
      if (!resampler) {
        std::copy_n(pending.begin(), used, samples.begin() + done);
      } else if (const soxr_error_t error =
                     soxr_process(resampler.get(), ended ? nullptr : pending.data(), pending.size(), &used,
                                  &samples[done], samples.size() - done, &made)) {
        fail_environment("cannot be resampled: {}", error);
      }
      pending = pending.subspan(used);
      done += made;
      if (ended && made == 0) break;
    }
    position += done;
    return done;
  }

  std::string name;
  std::unique_ptr<Decoder> decoder;
  Downmix downmix;
  std::unique_ptr<soxr, void (*)(soxr_t)> resampler{nullptr, soxr_delete};
  std::vector<float> block;
  std::span<const float> pending;
  std::int64_t decoded = 0;
  std::int64_t position = 0;
  bool is_decoded = false;  ///< The decoder has reached its end.
  bool ended = false;       ///< And its last block has been used.
};

AudioSource AudioSource::from_file(const std::filesystem::path& path) {
  return AudioSource(std::make_unique<Impl>(path == "-" ? "standard input" : path.string(),
                                            [&] { return open_decoder(Bytes::open(path)); }));
}

AudioSource AudioSource::from_bytes(std::span<const std::byte> bytes, std::string name) {
  return AudioSource(std::make_unique<Impl>(std::move(name), [&] { return open_decoder(Bytes::of(bytes)); }));
}

AudioSource AudioSource::from_samples(std::span<const float> samples, double rate, int channels, std::string name) {
  return AudioSource(std::make_unique<Impl>(std::move(name),
                                            [&] { return std::make_unique<SampleDecoder>(samples, rate, channels); }));
}

AudioSource::AudioSource(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
AudioSource::AudioSource(AudioSource&& other) noexcept = default;
AudioSource& AudioSource::operator=(AudioSource&& other) noexcept = default;
AudioSource::~AudioSource() = default;

std::size_t AudioSource::read(std::span<float> samples) {
  return at_place(impl_->name, [&] { return impl_->read(samples); });
}

std::int64_t AudioSource::position() const { return impl_->position; }

std::optional<double> AudioSource::expected_seconds() const {
  const Decoder& decoder = *impl_->decoder;
  if (!decoder.frames) return std::nullopt;
  return *decoder.frames / decoder.rate;
}

const std::string& AudioSource::name() const { return impl_->name; }

}  // namespace milrun::tasks
