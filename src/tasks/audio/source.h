// Recordings, as the models take them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace milrun::tasks {

inline constexpr int kSampleRate = 16000;

inline double seconds_of(std::int64_t samples) { return static_cast<double>(samples) / kSampleRate; }

/// A recording as a stream of mono samples at kSampleRate, with full scale at 1. They follow the clock of its
/// container, with silence for a late start or a gap. Its memory does not grow with its
/// length. Audio that is truncated, damaged or not finite throws Error, on opening or once reading gets there. The
/// message starts with the source's name.
class AudioSource {
 public:
  /// "-" is the standard input.
  static AudioSource from_file(const std::filesystem::path& path);
  /// The contents of a file, which must outlive the source. Nothing that they refer to is ever opened.
  static AudioSource from_bytes(std::span<const std::byte> bytes, std::string name);
  /// Samples with their channels interleaved, which must outlive the source.
  static AudioSource from_samples(std::span<const float> samples, double rate, int channels = 1,
                                  std::string name = "audio");

  AudioSource(AudioSource&& other) noexcept;
  AudioSource& operator=(AudioSource&& other) noexcept;
  ~AudioSource();

  /// Returns how many samples it wrote. That is fewer than `samples` holds only at the end.
  std::size_t read(std::span<float> samples);

  /// How many samples have been read.
  std::int64_t position() const;
  /// The length in seconds, if the file states it. For showing progress.
  std::optional<double> expected_seconds() const;
  const std::string& name() const;

 private:
  struct Impl;
  explicit AudioSource(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace milrun::tasks
