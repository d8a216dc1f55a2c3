// Running ffmpeg on a file, and reading its log.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "tasks/audio/bytes.h"

namespace milrun::tasks {

/// "[matroska,webm @ 0x55d0] [error] File ended prematurely"
struct LogLine {
  std::string source;  ///< "matroska,webm". It is empty for ffmpeg's own lines.
  bool is_error = false;
  std::string text;
};

using FfmpegLog = std::vector<LogLine>;

/// One run, which is killed if it outlasts this object.
class Ffmpeg {
 public:
  /// Null if ffmpeg is not installed. It opens nothing but `file`.
  static std::unique_ptr<Ffmpeg> start(const Descriptor& file, const std::vector<std::string>& input_options,
                                       const std::vector<std::string>& output_options);

  Ffmpeg(const Ffmpeg&) = delete;
  Ffmpeg& operator=(const Ffmpeg&) = delete;
  ~Ffmpeg();

  /// Its standard output.
  Bytes& output() { return *output_; }
  /// Waits for its end, and returns whether it succeeded.
  bool finish();
  /// Without what other code, such as the loader or a wrapper script, wrote to the standard error.
  FfmpegLog log() const;

 private:
  Ffmpeg();

  Descriptor log_;
  pid_t process_ = 0;
  std::shared_ptr<Bytes> output_;
};

}  // namespace milrun::tasks
