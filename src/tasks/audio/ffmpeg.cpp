#include "tasks/audio/ffmpeg.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <optional>
#include <sstream>
#include <string_view>
#include <utility>

#include "core/error.h"

namespace milrun::tasks {
namespace {

/// Formats that hold their own audio. Playlists and the like (hls, dash, concat, sdp) name other files and addresses,
/// and so must never be here.
constexpr const char* kSelfContainedFormats =
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dss,dts,dv,eac3,flac,flv,loas,matroska,mov,mp3,mpc,mpc8,mpeg,mpegts,mxf,"
    "nistsphere,nut,ogg,rm,shn,tak,truehd,tta,voc,w64,wav,wtv,wv";

/// The input is a descriptor, so no name can be taken for an option or an address. As a file, it allows seeking.
constexpr std::string_view kInput = "file:/dev/stdin";
constexpr const char* kCannotStart = "cannot be given to ffmpeg";

/// A null-terminated list of pointers into `words`.
std::vector<char*> to_argv(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

/// Returns 0 if ffmpeg is not installed.
pid_t spawn(std::vector<std::string> arguments, const Descriptor& input, const Descriptor& output,
            const Descriptor& log) {
  // The first match wins, so a user's setting cannot put colour codes in the log.
  std::vector<std::string> environment{"AV_LOG_FORCE_NOCOLOR=1"};
  for (char** variable = environ; *variable != nullptr; ++variable) environment.emplace_back(*variable);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.number(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.number(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log.number(), STDERR_FILENO);
  // A server's connections would otherwise stay open for as long as ffmpeg runs.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t process = 0;
  const int error =
      posix_spawnp(&process, "ffmpeg", &actions, nullptr, to_argv(arguments).data(), to_argv(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) return 0;
  if (error != 0) fail_environment("needs ffmpeg, which cannot be started: {}", std::strerror(error));
  return process;
}

/// Any number of "[SOURCE @ ADDRESS] ", of which the last is the innermost, then "[LEVEL] " and the text.
std::optional<LogLine> parse_line(std::string_view line) {
  std::string_view source;
  for (std::size_t end = 0; line.starts_with('[') && (end = line.find("] ")) != std::string_view::npos;) {
    const std::string_view tag = line.substr(1, end - 1);
    line.remove_prefix(end + 2);
    if (const std::size_t at = tag.find(" @ "); at != std::string_view::npos) {
      source = tag.substr(0, at);
      continue;
    }
    if (line.starts_with(kInput)) line.remove_prefix(std::min(kInput.size() + 2, line.size()));
    return LogLine{std::string(source), tag == "error" || tag == "fatal", std::string(line)};
  }
  return std::nullopt;
}

}  // namespace

Ffmpeg::Ffmpeg() : log_(opened(memfd_create("ffmpeg", MFD_CLOEXEC), kCannotStart)) {}

Ffmpeg::~Ffmpeg() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  finish();
}

std::unique_ptr<Ffmpeg> Ffmpeg::start(const Descriptor& file, const std::vector<std::string>& input_options,
                                      const std::vector<std::string>& output_options) {
  std::vector<std::string> arguments{"ffmpeg", "-nostdin", "-hide_banner", "-nostats", "-v", "level+info"};
  arguments.insert(arguments.end(), {"-protocol_whitelist", "file", "-format_whitelist", kSelfContainedFormats});
  arguments.insert(arguments.end(), input_options.begin(), input_options.end());
  arguments.insert(arguments.end(), {"-threads", "1", "-i", std::string(kInput)});
  arguments.insert(arguments.end(), output_options.begin(), output_options.end());

  int ends[2] = {-1, -1};
  const int made = pipe2(ends, O_CLOEXEC);
  Descriptor output = opened(made == 0 ? ends[0] : -1, kCannotStart);
  std::unique_ptr<Ffmpeg> run(new Ffmpeg);
  run->process_ = spawn(std::move(arguments), file, opened(ends[1], kCannotStart), run->log_);
  if (run->process_ == 0) return nullptr;
  run->output_ = Bytes::of(std::move(output));
  return run;
}

bool Ffmpeg::finish() {
  int status = 0;
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
  }
  process_ = 0;
  return status == 0;
}

FfmpegLog Ffmpeg::log() const {
  const auto bytes = Bytes::of(opened(fcntl(log_.number(), F_DUPFD_CLOEXEC, 0), kCannotStart));
  std::istringstream lines(bytes->text(0, *bytes->size()));
  FfmpegLog log;
  for (std::string text; std::getline(lines, text);) {
    if (std::optional<LogLine> line = parse_line(text)) log.push_back(std::move(*line));
  }
  return log;
}

}  // namespace milrun::tasks
