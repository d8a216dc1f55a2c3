// Other containers. ffmpeg only decodes: channels and rate are converted as for any other file.

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "tasks/audio/decoder.h"

namespace milrun::tasks {
namespace {

/// Formats that hold their own audio. Playlists and the like (hls, dash, concat, sdp) name other files and addresses,
/// and so must never be here.
constexpr const char* kSelfContainedFormats =
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dss,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpc,mpc8,mpeg,mpegts,"
    "nistsphere,nut,ogg,rm,shn,tak,truehd,tta,voc,w64,wav,wv";

/// Returns 0 if ffmpeg is not installed.
pid_t start_ffmpeg(const Descriptor& input, const Descriptor& output, const Descriptor& messages) {
  // The input is a descriptor, so no name can be taken for an option or an address. As a file, it allows seeking.
  const char* const arguments[] = {"ffmpeg",
                                   "-nostdin",
                                   "-v",
                                   "error",
                                   "-xerror",  //
                                   "-protocol_whitelist",
                                   "file",
                                   "-format_whitelist",
                                   kSelfContainedFormats,  //
                                   "-threads",
                                   "1",
                                   "-i",
                                   "file:/dev/stdin",  //
                                   "-map",
                                   "0:a:0",
                                   "-map_metadata",
                                   "-1",
                                   "-c:a",
                                   "pcm_f32le",
                                   "-f",
                                   "wav",
                                   "pipe:1",
                                   nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.number(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.number(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, messages.number(), STDERR_FILENO);
  // A server's connections would otherwise stay open for as long as ffmpeg runs.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t process = 0;
  const int error = posix_spawnp(&process, "ffmpeg", &actions, nullptr, const_cast<char* const*>(arguments), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) return 0;
  if (error != 0) fail_environment("needs ffmpeg, which cannot be started: {}", std::strerror(error));
  return process;
}

/// The first line, without the "[mov @ 0x55d0] " or "file:/dev/stdin: " before it.
std::string first_message(std::string text) {
  text.resize(std::min(text.find('\n'), text.size()));
  for (const std::string_view prefix_end : {"] ", "/dev/stdin: "}) {
    const std::size_t at = text.rfind(prefix_end);
    if (at != std::string::npos) text.erase(0, at + prefix_end.size());
  }
  return text;
}

class FfmpegDecoder final : public Decoder {
 public:
  FfmpegDecoder() : messages_(memfd_create("ffmpeg", MFD_CLOEXEC), "cannot be given to ffmpeg") {}
  ~FfmpegDecoder() override { stop(); }

  /// False if ffmpeg is not installed.
  bool start(Bytes& bytes) {
    int ends[2] = {-1, -1};
    const int made = pipe2(ends, O_CLOEXEC);
    Descriptor samples(made == 0 ? ends[0] : -1, "cannot be given to ffmpeg");
    process_ = start_ffmpeg(bytes.to_file(), Descriptor(ends[1], ""), messages_);
    if (process_ == 0) return false;
    wav_ = open_plain_wav(Bytes::of(std::move(samples)));
    if (!wav_) {
      stop();
      fail_with(messages());
    }
    rate = wav_->rate;
    channels = wav_->channels;
    return true;
  }

  std::int64_t read(float* to, std::int64_t count) override {
    const std::int64_t got = wav_->read(to, count);
    done_ += got;
    if (got > 0 || process_ == 0) return got;
    // ffmpeg reports some truncated files, and yet ends with status 0.
    const int status = wait();
    if (const std::string text = messages(); status != 0 || !text.empty()) fail_with(text);
    return 0;
  }

 private:
  int wait() {
    int status = 0;
    while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
    }
    process_ = 0;
    return status;
  }

  void stop() {
    if (process_ == 0) return;
    kill(process_, SIGKILL);
    wait();
  }

  std::string messages() const {
    std::string text(2048, '\0');
    text.resize(std::max<std::int64_t>(pread(messages_.number(), text.data(), text.size(), 0), 0));
    return text;
  }

  [[noreturn]] void fail_with(const std::string& text) const {
    const auto says = [&](std::string_view words) { return text.find(words) != std::string::npos; };
    if (says("not on whitelist")) fail_input("is not audio, or is a playlist or another format that is not read");
    if (says("matches no streams")) fail_input("has no audio track");
    if (says("moov atom not found")) fail_input("is truncated: its index, which comes last, is missing");
    const std::string cause = text.empty() ? "ffmpeg stopped early" : "ffmpeg: " + first_message(text);
    if (done_ == 0) fail_input("is not audio, or is damaged or truncated ({})", cause);
    fail_input("is damaged or truncated after {:.3f} s ({})", done_ / rate, cause);
  }

  Descriptor messages_;
  pid_t process_ = 0;
  std::unique_ptr<Decoder> wav_;
  std::int64_t done_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_with_ffmpeg(Bytes& bytes) {
  auto decoder = std::make_unique<FfmpegDecoder>();
  if (!decoder->start(bytes)) return nullptr;
  return decoder;
}

}  // namespace milrun::tasks
