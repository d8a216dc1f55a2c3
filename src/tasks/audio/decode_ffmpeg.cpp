// Every other container, through ffmpeg. A first run describes the file. A second writes each packet's timestamp and
// samples to a pipe, and timeline.h places them on the container's clock. ffmpeg only decodes: channels and rate are
// converted as for any other file.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "tasks/audio/decoder.h"
#include "tasks/audio/ffmpeg.h"
#include "tasks/audio/timeline.h"

namespace milrun::tasks {
namespace {

constexpr std::string_view kInputHeading = "Input #0, ";

/// A filter that makes timestamps rise, as ffmpeg's muxer requires. After a jump back of over a second, it adds an
/// offset to all that follow. After a smaller one, it holds the clock until they have caught up.
constexpr const char* kRisingTimestamps =
    "asetpts='st(0,ld(0)+if(lt(PTS-PREV_INPTS,-SR),PREV_INPTS-PTS+NB_SAMPLES));max(PREV_OUTPTS+1,PTS+ld(0))'";

/// For each packet, a line of text with its timestamp and size, and then its samples. ffmpeg's own filter for filling
/// gaps would hold a whole gap in memory.
constexpr const char* kTimedPackets = "[f=framecrc:flush_packets=1]pipe:1|[f=f32le:flush_packets=1]pipe:1";

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// What follows `label`, to be read with >>, which fails if there is no such label.
std::istringstream after(std::string_view label, const std::string& text) {
  const std::size_t at = text.find(label);
  return std::istringstream(at == std::string::npos ? "" : text.substr(at + label.size()));
}

/// What ffmpeg says of a file as it opens it. ffprobe would say the same, but is not always installed with it.
struct Container {
  /// A broadcast has no header and no end: a capture starts and stops anywhere, even inside a frame.
  bool is_broadcast() const { return format == "mpegts" || format == "mpeg" || format == "wtv"; }
  /// A bare stream has no timestamps, and those that ffmpeg makes up go wrong where the rate changes. In an Ogg file of
  /// only sound, each stream of a chain counts from 0.
  bool has_clock() const {
    constexpr std::string_view kBareStreams[] = {"aac", "ac3", "dts", "eac3", "loas", "mp3", "truehd"};
    return std::ranges::count(kBareStreams, format) == 0 && (format != "ogg" || has_video);
  }

  std::string format;
  double start = 0;  ///< Of its earliest track, in seconds.
  std::optional<double> duration;
  bool has_video = false;
  int track = -1;  ///< The audio that a player would choose.
};

[[noreturn]] void fail_to_open(const FfmpegLog& log) {
  for (const LogLine& line : log) {
    if (contains(line.text, "not on whitelist"))
      fail_input("is not audio, or is a playlist or another format that is not read");
    if (contains(line.text, "moov atom not found")) fail_input("is truncated: its index, which comes last, is missing");
  }
  const auto error = std::ranges::find_if(log, &LogLine::is_error);
  fail_input("is not audio, or is damaged or truncated (ffmpeg: {})", error == log.end() ? "no message" : error->text);
}

Container describe(const FfmpegLog& log) {
  Container container;
  int best_rank = -1;
  for (const LogLine& line : log) {
    const std::string& text = line.text;
    if (text.starts_with(kInputHeading)) {
      after(kInputHeading, text) >> container.format;
      if (container.format.ends_with(',')) container.format.pop_back();
    } else if (text.starts_with("  Duration: ")) {  // "  Duration: 00:00:05.33, start: 1.429978, bitrate: 772 kb/s"
      double hours = 0;
      double minutes = 0;
      double seconds = 0;
      char colon = 0;
      if (after("Duration: ", text) >> hours >> colon >> minutes >> colon >> seconds)
        container.duration = (hours * 60 + minutes) * 60 + seconds;
      after("start: ", text) >> container.start;
    } else if (contains(text, ": Video: ") && !contains(text, "(attached pic)")) {
      container.has_video = true;
    } else if (contains(text, ": Audio: ") && text.find("Stream #0:") == text.find_first_not_of(' ')) {
      // A broadcast may announce a track that it does not carry.
      const int rank = contains(text, ", 0 channels") ? 0 : contains(text, " (default)") ? 2 : 1;
      if (rank > best_rank) after("Stream #0:", text) >> container.track;
      best_rank = std::max(best_rank, rank);
    }
  }
  if (container.format.empty()) fail_to_open(log);
  if (container.format == "nut") container.duration.reset();  // A truncated file states only what is left.
  if (container.track < 0) fail_input("has no audio track");
  return container;
}

/// The first line of the log that may explain missing audio. A video decoder's errors do not, nor do remarks on an
/// MP4's index or an Ogg chain's length, nor the bad Opus packet header that ffmpeg 8.0 reports at the end of every
/// WebM file.
const LogLine* find_complaint(const FfmpegLog& log, const Container& container) {
  const std::string corrupt_packet = fmt::format("Packet corrupt (stream = {},", container.track);
  bool is_open = false;
  for (const LogLine& line : log) {
    is_open = is_open || line.text.starts_with(kInputHeading);
    const bool is_from_demuxer =
        line.source == container.format && !container.format.starts_with("mov") && container.format != "ogg";
    if ((line.is_error && (is_open || is_from_demuxer) && !contains(line.text, "Opus packet header")) ||
        line.text.starts_with(corrupt_packet)) {
      return &line;
    }
  }
  return nullptr;
}

class FfmpegDecoder final : public Decoder {
 public:
  FfmpegDecoder(std::unique_ptr<Ffmpeg> ffmpeg, Container container)
      : ffmpeg_(std::move(ffmpeg)), container_(std::move(container)) {
    rate = 16000;  // For a track with no packets.
    channels = 1;
    next_packet();
  }

  std::int64_t read(float* to, std::int64_t count) override {
    while (left_.silence == 0 && left_.kept == 0) {
      if (!ffmpeg_) return 0;
      next_packet();
    }
    if (left_.silence > 0) {
      count = std::min(count, left_.silence);
      left_.silence -= count;
      std::fill_n(to, count * channels, 0.0F);
      return count;
    }
    count = std::min(count, left_.kept);
    left_.kept -= count;
    const std::size_t size = count * channels * sizeof(float);
    std::memcpy(to, samples_.data(), size);
    samples_.remove_prefix(size);
    return count;
  }

 private:
  /// The next `size` bytes of ffmpeg's output, or fewer at its end. They last until the next call.
  std::string_view take(std::size_t size) {
    if (buffer_.size() - used_ < size) {
      const std::string more = ffmpeg_->output().text(received_, std::max<std::size_t>(size, 1 << 16));
      received_ += std::ssize(more);
      buffer_.erase(0, std::exchange(used_, 0)).append(more);
    }
    const std::string_view taken = std::string_view(buffer_).substr(used_, size);
    used_ += taken.size();
    return taken;
  }

  std::string take_line() {
    std::string line;
    for (std::string_view next; !(next = take(1)).empty() && next != "\n";) line += next;
    return line;
  }

  void next_packet() {
    std::string line;
    while ((line = take_line()).starts_with('#')) after("#sample_rate 0:", line) >> rate;
    // "STREAM, DTS, PTS, FRAMES, BYTES, CHECKSUM", with times in frames.
    std::istringstream fields = after("0,", line);
    double time = 0;
    std::int64_t count = 0;
    std::int64_t size = 0;
    char comma = 0;
    if (!(fields >> time >> comma >> time >> comma >> count >> comma >> size) || count <= 0)
      return finish(line.empty());
    if (!timeline_) channels = static_cast<int>(size / count / sizeof(float));
    samples_ = take(size);
    if (channels < 1 || samples_.size() != count * channels * sizeof(float)) return finish(false);

    time -= container_.start * rate;
    // Containers round timestamps to milliseconds, and a lost packet is longer than 10 ms.
    const bool is_after_hole = timeline_ ? time / rate - end_ > 0.01 : !container_.is_broadcast() && time / rate > 0.1;
    if (is_after_hole && !first_hole_) first_hole_ = seconds();
    end_ = (time + static_cast<double>(count)) / rate;
    if (!timeline_) timeline_.emplace(rate, container_.is_broadcast() || container_.format == "ogg");
    left_ = timeline_->place(container_.has_clock() ? time : timeline_->seconds() * rate, count);
  }

  double seconds() const { return timeline_ ? timeline_->seconds() : 0; }

  /// ffmpeg logs errors for some intact files, and exits with status 0 on some damaged ones. So after status 0, a file
  /// fails only if an error was logged and audio is missing too.
  void finish(bool is_output_whole) {
    const std::unique_ptr<Ffmpeg> ffmpeg = std::move(ffmpeg_);
    const bool succeeded = is_output_whole && ffmpeg->finish();
    const FfmpegLog log = ffmpeg->log();
    const LogLine* complaint = find_complaint(log, container_);
    // A broadcast sends pictures a second or two ahead of their sound.
    const double slack = container_.is_broadcast() ? 3 : 0.03;
    // In a chain of Ogg streams, neither the timestamps nor the stated length would show a loss.
    const bool may_end_early = container_.format == "ogg" ||
                               (container_.duration ? end_ < *container_.duration - slack : !container_.is_broadcast());
    if (succeeded && !(complaint && (first_hole_ || may_end_early))) return;
    const std::string cause = complaint ? "ffmpeg: " + complaint->text : "ffmpeg stopped early";
    if (!timeline_) fail_input("is not audio, or is damaged or truncated ({})", cause);
    fail_truncated(fmt::format("sound is missing after {:.3f} s ({})",
                               succeeded ? first_hole_.value_or(seconds()) : seconds(), cause));
  }

  std::unique_ptr<Ffmpeg> ffmpeg_;  ///< Null after the end.
  Container container_;
  std::string buffer_;
  std::size_t used_ = 0;
  std::int64_t received_ = 0;

  std::optional<Timeline> timeline_;  ///< From the first packet on.
  Timeline::Placement left_;          ///< Of the current packet.
  std::string_view samples_;
  double end_ = 0;  ///< Of the current packet, in seconds by its timestamp.
  std::optional<double> first_hole_;
};

}  // namespace

std::unique_ptr<Decoder> open_with_ffmpeg(Bytes& bytes) {
  const Descriptor file = bytes.to_file();
  const std::unique_ptr<Ffmpeg> probe = Ffmpeg::start(file, {}, {});
  if (!probe) return nullptr;
  probe->finish();  // It always fails, for want of an output.
  Container container = describe(probe->log());

  // Without -copyts, ffmpeg would move the start of a broadcast's audio to 0. Without -err_detect, some decoders would
  // conceal a damaged frame.
  std::vector<std::string> input_options{"-copyts", "-err_detect:a", "crccheck+explode"};
  // -xerror would end a chain of Ogg streams where the timestamps start anew.
  if (!container.is_broadcast() && container.format != "ogg") input_options.emplace_back("-xerror");
  std::unique_ptr<Ffmpeg> ffmpeg = Ffmpeg::start(file, input_options,
                                                 {"-map", fmt::format("0:{}", container.track), "-af",
                                                  kRisingTimestamps, "-c:a", "pcm_f32le", "-f", "tee", kTimedPackets});
  if (!ffmpeg) return nullptr;
  return std::make_unique<FfmpegDecoder>(std::move(ffmpeg), std::move(container));
}

}  // namespace milrun::tasks
