// From the bytes of each format to samples at the file's own rate.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tasks/audio/bytes.h"

namespace milrun::tasks {

class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Writes at most `count` frames, each a sample per channel, and returns how many. At the end it returns 0, or
  /// throws if the end came too soon.
  virtual std::int64_t read(float* to, std::int64_t count) = 0;

  double rate = 0;
  int channels = 0;
  std::optional<std::int64_t> frames;  ///< As the file states it.
};

/// Chooses by the contents, never by a file's name.
std::unique_ptr<Decoder> open_decoder(const std::shared_ptr<Bytes>& bytes);

/// A WAV file of plain samples, which may come through a pipe or lack a length. Null for anything else.
std::unique_ptr<Decoder> open_plain_wav(const std::shared_ptr<Bytes>& bytes);
/// Null if libsndfile cannot read it, and `reason` then says why if the format was one that it knows.
std::unique_ptr<Decoder> open_sndfile(const std::shared_ptr<Bytes>& bytes, std::string& reason);
/// Null if no MPEG audio frames are there.
std::unique_ptr<Decoder> open_mp3(const std::shared_ptr<Bytes>& bytes);
/// Null if ffmpeg is not installed.
std::unique_ptr<Decoder> open_with_ffmpeg(Bytes& bytes);

/// Where the audio starts, after any ID3v2 tags.
std::int64_t skip_tags(Bytes& bytes);

/// Reports audio that ends before the length that its file states.
[[noreturn]] void fail_truncated(std::int64_t frames, std::int64_t stated_frames, double rate);
[[noreturn]] void fail_truncated(std::string_view evidence);

}  // namespace milrun::tasks
