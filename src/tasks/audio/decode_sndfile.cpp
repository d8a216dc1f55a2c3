// WAV, FLAC, Ogg, AIFF and the rest of what libsndfile reads.

#include <sndfile.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "tasks/audio/decoder.h"

namespace milrun::tasks {
namespace {

/// More bytes than any recording has, with room left for libsndfile's arithmetic.
constexpr std::int64_t kEndless = std::int64_t{1} << 50;

ByteCursor& cursor_of(void* data) { return *static_cast<ByteCursor*>(data); }

class SndfileDecoder final : public Decoder {
 public:
  /// `info` describes raw samples, or is empty.
  SndfileDecoder(ByteCursor cursor, SF_INFO info = {}) : cursor_(std::move(cursor)) {
    SF_VIRTUAL_IO io{
        .get_filelen = [](void* data) -> sf_count_t { return cursor_of(data).size(); },
        .seek = [](sf_count_t to, int whence, void* data) -> sf_count_t { return cursor_of(data).seek(to, whence); },
        .read = [](void* to, sf_count_t count, void* data) -> sf_count_t { return cursor_of(data).read(to, count); },
        .write = nullptr,
        .tell = [](void* data) -> sf_count_t { return cursor_of(data).position(); }};
    static std::mutex mutex;  // The reason for a failure is a global of libsndfile's.
    const std::lock_guard lock(mutex);
    file_.reset(sf_open_virtual(&io, SFM_READ, &info, &cursor_));
    cursor_.check();
    if (!file_) {
      if (sf_error(nullptr) != SF_ERR_UNRECOGNISED_FORMAT) reason_ = sf_strerror(nullptr);
      return;
    }
    format_ = info.format;
    rate = info.samplerate;
    channels = info.channels;
    if (info.frames != SF_COUNT_MAX) frames = info.frames;
  }

  bool is_open() const { return file_ != nullptr; }
  std::int64_t bytes_read() const { return cursor_.position(); }
  const std::string& reason() const { return reason_; }
  int container() const { return format_ & SF_FORMAT_TYPEMASK; }
  int encoding() const { return format_ & SF_FORMAT_SUBMASK; }

  std::int64_t read(float* to, std::int64_t count) override {
    const std::int64_t got = sf_readf_float(file_.get(), to, count);
    cursor_.check();
    done_ += got;
    const bool is_whole = frames && done_ >= *frames;
    const bool failed = sf_error(file_.get()) != SF_ERR_NO_ERROR && !is_whole;
    if (frames && !is_whole && (got == 0 || failed) && (!failed || cursor_.position() == cursor_.size())) {
      fail_truncated(done_, *frames, rate);
    }
    if (failed) fail_input("is damaged or truncated after {:.3f} s: {}", done_ / rate, sf_strerror(file_.get()));
    if (got == 0 && at_end) at_end();
    return got;
  }

  /// Throws if more audio follows.
  std::function<void()> at_end;

 private:
  ByteCursor cursor_;
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
  std::string reason_;
  int format_ = 0;
  std::int64_t done_ = 0;
};

/// 0 if the samples are compressed.
int bytes_per_sample(int encoding) {
  switch (encoding) {
    case SF_FORMAT_PCM_S8:
    case SF_FORMAT_PCM_U8:
    case SF_FORMAT_ULAW:
    case SF_FORMAT_ALAW:
      return 1;
    case SF_FORMAT_PCM_16:
      return 2;
    case SF_FORMAT_PCM_24:
      return 3;
    case SF_FORMAT_PCM_32:
    case SF_FORMAT_FLOAT:
      return 4;
    case SF_FORMAT_DOUBLE:
      return 8;
    default:
      return 0;
  }
}

/// Whether a stated length is a placeholder. A program that writes to a pipe cannot go back to fill it in, and states
/// about the most that the field holds.
bool is_placeholder(std::int64_t size) {
  constexpr std::int64_t kMargin = 0x1001000;  // SoX goes furthest, with 0x7F000000 rounded down to whole frames.
  const auto is_just_below = [&](std::int64_t limit) { return size <= limit && size >= limit - kMargin; };
  return is_just_below(std::int64_t{1} << 31) || is_just_below(std::int64_t{1} << 32) || size >= kEndless / 2;
}

struct Chunk {
  std::int64_t begin;
  std::int64_t size;

  std::int64_t end() const { return begin + size + size % 2; }
};

/// The chunk of a RIFF file whose header is at `offset`, if `header` looks like one.
std::optional<Chunk> to_chunk(std::string_view header, std::int64_t offset) {
  const auto is_printable = [](char c) { return c >= ' ' && c <= '~'; };
  if (header.size() < 8 || !std::ranges::all_of(header.substr(0, 4), is_printable)) return std::nullopt;
  std::uint32_t size = 0;
  std::memcpy(&size, header.data() + 4, 4);
  return Chunk{offset + 8, size};
}

std::optional<Chunk> chunk_at(Bytes& bytes, std::int64_t offset) { return to_chunk(bytes.text(offset, 8), offset); }

std::optional<Chunk> find_wav_samples(Bytes& bytes) {
  if (bytes.text(0, 4) != "RIFF" || bytes.text(8, 4) != "WAVE") return std::nullopt;
  const std::int64_t limit = bytes.size().value_or(Bytes::kPipeHead - 8);
  for (std::int64_t offset = 12; offset + 8 <= limit;) {
    const std::optional<Chunk> chunk = chunk_at(bytes, offset);
    if (!chunk || bytes.text(offset, 4) == "data") return chunk;
    offset = chunk->end();
  }
  return std::nullopt;
}

/// Whether the `size` bytes after the stated samples, which begin with `start`, are more samples. A recorder that was
/// killed leaves a length of 0, or that at its first write.
bool are_more_samples(Chunk samples, std::string_view start, std::int64_t size) {
  if (start.starts_with("RIFF")) fail_input("holds several WAV files in a row; join them with ffmpeg or sox");
  if (const std::optional<Chunk> next = to_chunk(start, 0); next && next->size <= size) return false;
  return samples.size == 0 || (size > 1024 && !start.starts_with("ID3"));  // Less may be a tag or padding.
}

/// Whether the samples go on to the end of the file, whatever length the header states.
bool runs_to_the_end(Bytes& bytes, Chunk samples) {
  if (is_placeholder(samples.size)) {
    const std::optional<Chunk> next = bytes.size() ? chunk_at(bytes, samples.end()) : std::nullopt;
    return !next || next->begin + next->size > *bytes.size();
  }
  if (!bytes.size() && samples.size != 0) return false;  // A pipe shows that only at its end.
  return are_more_samples(samples, bytes.text(samples.end(), 8),
                          bytes.size().value_or(Bytes::kPipeHead) - samples.end());
}

/// Reads what a pipe has after its stated samples.
void finish_pipe(Bytes& pipe, Chunk samples) {
  std::int64_t offset = samples.begin + samples.size;
  offset += std::ssize(pipe.text(offset, samples.size % 2));
  const std::string start = pipe.text(offset, 8);
  for (auto count = std::ssize(start); count > 0; count = std::ssize(pipe.text(offset, 1 << 16))) offset += count;
  if (are_more_samples(samples, start, offset - samples.end())) {
    fail_input("has more samples than its header states; as a file, and not through a pipe, it can be read whole");
  }
}

/// libsndfile stops after the first of several FLAC files in a row. If there is another, its signature is near where
/// reading stopped.
void refuse_joined_flac(Bytes& bytes, std::int64_t stopped_at) {
  constexpr std::int64_t kReach = 1 << 17;
  constexpr std::string_view kStart("fLaC\0\0\0\x22", 8);
  if (bytes.text(std::max(stopped_at - kReach, skip_tags(bytes) + 1), 2 * kReach).find(kStart) != std::string::npos) {
    fail_input("holds several FLAC files in a row; join them with ffmpeg or sox");
  }
}

}  // namespace

// libsndfile reads the header, and then the samples as raw ones. Left to itself, it would take a truncated file for a
// whole one, and stop a long stream at 4 GB.
std::unique_ptr<Decoder> open_plain_wav(const std::shared_ptr<Bytes>& bytes) {
  const std::optional<Chunk> samples = find_wav_samples(*bytes);
  if (!samples) return nullptr;
  const SndfileDecoder header(ByteCursor(bytes, 0, samples->begin));
  const int frame_size = header.is_open() ? bytes_per_sample(header.encoding()) * header.channels : 0;
  if (frame_size == 0) return nullptr;

  const bool is_stated = !runs_to_the_end(*bytes, *samples);
  const std::int64_t present = bytes->size().value_or(kEndless) - samples->begin;
  if (is_stated && present / frame_size < samples->size / frame_size) {
    fail_truncated(present / frame_size, samples->size / frame_size, header.rate);
  }
  const SF_INFO raw{.samplerate = static_cast<int>(header.rate),
                    .channels = header.channels,
                    .format = SF_FORMAT_RAW | SF_ENDIAN_LITTLE | header.encoding()};
  auto decoder =
      std::make_unique<SndfileDecoder>(ByteCursor(bytes, samples->begin, is_stated ? samples->size : present), raw);
  if (!decoder->is_open()) return nullptr;
  if (!bytes->size() && !is_stated) decoder->frames.reset();
  if (!bytes->size() && is_stated) decoder->at_end = [bytes, samples] { finish_pipe(*bytes, *samples); };
  return decoder;
}

std::unique_ptr<Decoder> open_sndfile(const std::shared_ptr<Bytes>& bytes, std::string& reason) {
  const std::int64_t size = *bytes->size();
  auto decoder = std::make_unique<SndfileDecoder>(ByteCursor(bytes, 0, size));
  reason = decoder->reason();
  if (!decoder->is_open()) return nullptr;
  if (decoder->encoding() >= SF_FORMAT_MPEG_LAYER_I) return open_mp3(bytes);  // It may be inside a WAV file.
  const int container = decoder->container();
  if (container == SF_FORMAT_FLAC) {
    decoder->at_end = [bytes, flac = decoder.get()] { refuse_joined_flac(*bytes, flac->bytes_read()); };
  }
  if (container == SF_FORMAT_FLAC || container == SF_FORMAT_OGG || !decoder->frames) return decoder;

  if (container == SF_FORMAT_W64) {  // Of this one, libsndfile ignores the stated length.
    std::int64_t stated = 0;
    bytes->read(16, &stated, sizeof stated);
    if (stated > size + 8 && !is_placeholder(stated))
      fail_truncated(fmt::format("it has {} of its {} bytes", size, stated));
    return decoder;
  }

  // To detect truncation, the header's length is needed, and libsndfile lowers that to what the file has room for. So
  // it is told of a much longer file, twice. If the two lengths differ, the header states none.
  const auto frames_in = [&](std::int64_t room) { return SndfileDecoder(ByteCursor(bytes, 0, room)).frames; };
  const std::int64_t stated = frames_in(size + (std::int64_t{1} << 33)).value_or(0);
  if (stated > *decoder->frames && stated == frames_in(size + (std::int64_t{1} << 34)) &&
      !is_placeholder(stated * decoder->channels * bytes_per_sample(decoder->encoding()))) {
    fail_truncated(*decoder->frames, stated, decoder->rate);
  }
  return decoder;
}

}  // namespace milrun::tasks
