// WAV, FLAC, Ogg, AIFF and the rest of what libsndfile reads.

#include <sndfile.h>

#include <algorithm>
#include <cstring>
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
    return got;
  }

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

/// A program that writes to a pipe cannot go back for the length, and states about the most that the field holds.
bool is_placeholder(std::int64_t size) {
  constexpr std::int64_t kMargin = 0x1001000;  // SoX goes furthest, with 0x7F000000 rounded down to whole frames.
  const auto is_just_below = [&](std::int64_t limit) { return size <= limit && size >= limit - kMargin; };
  return is_just_below(std::int64_t{1} << 31) || is_just_below(std::int64_t{1} << 32) || size >= kEndless / 2;
}

struct Chunk {
  std::int64_t begin;
  std::int64_t size;
};

/// The chunk of a RIFF file whose header is at `offset`, if that looks like one.
std::optional<Chunk> chunk_at(Bytes& bytes, std::int64_t offset) {
  const std::string header = bytes.text(offset, 8);
  if (header.size() < 8 ||
      !std::all_of(header.begin(), header.begin() + 4, [](char c) { return c >= ' ' && c <= '~'; }))
    return std::nullopt;
  std::uint32_t size = 0;
  std::memcpy(&size, header.data() + 4, 4);
  return Chunk{offset + 8, size};
}

std::optional<Chunk> find_wav_samples(Bytes& bytes) {
  if (bytes.text(0, 4) != "RIFF" || bytes.text(8, 4) != "WAVE") return std::nullopt;
  const std::int64_t limit = bytes.size().value_or(Bytes::kPipeHead - 8);
  for (std::int64_t offset = 12; offset + 8 <= limit;) {
    const std::optional<Chunk> chunk = chunk_at(bytes, offset);
    if (!chunk || bytes.text(offset, 4) == "data") return chunk;
    offset = chunk->begin + chunk->size + chunk->size % 2;
  }
  return std::nullopt;
}

/// Whether the samples go on to the end of the file, whatever length the header states. A recorder that was killed
/// leaves 0 there, or the length at its first write.
bool runs_to_the_end(Bytes& bytes, Chunk samples) {
  if (is_placeholder(samples.size)) {
    const std::optional<Chunk> next = bytes.size() ? chunk_at(bytes, samples.begin + samples.size) : std::nullopt;
    return !next || next->begin + next->size > *bytes.size();
  }
  const std::int64_t end = samples.begin + samples.size + samples.size % 2;
  const std::int64_t rest = bytes.size().value_or(Bytes::kPipeHead) - end;
  const std::optional<Chunk> next = chunk_at(bytes, end);
  if (bytes.text(end, 4) == "RIFF") fail_input("holds several WAV files in a row; join them with ffmpeg or sox");
  if (next && next->size <= rest) return false;
  return samples.size == 0 || (rest > 1024 && bytes.text(end, 3) != "ID3");  // Less may be a tag or padding.
}

}  // namespace

// libsndfile reads the header, and then the samples as raw ones. Left to itself, it would take a truncated file for a
// whole one, and stop a long stream at 4 GB.
std::unique_ptr<Decoder> open_plain_wav(const std::shared_ptr<Bytes>& bytes) {
  const std::optional<Chunk> samples = find_wav_samples(*bytes);
  // What follows a stated length decides whether it is true, and a pipe shows that too late.
  if (!samples || (!bytes->size() && samples->size != 0 && !is_placeholder(samples->size))) return nullptr;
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
  if (!bytes->size()) decoder->frames.reset();
  return decoder;
}

std::unique_ptr<Decoder> open_sndfile(const std::shared_ptr<Bytes>& bytes, std::string& reason) {
  const std::int64_t size = *bytes->size();
  auto decoder = std::make_unique<SndfileDecoder>(ByteCursor(bytes, 0, size));
  reason = decoder->reason();
  if (!decoder->is_open()) return nullptr;
  const int container = decoder->container();
  if (container == SF_FORMAT_FLAC || container == SF_FORMAT_OGG || !decoder->frames) return decoder;

  if (container == SF_FORMAT_W64) {  // Of this one, libsndfile ignores the stated length.
    std::int64_t stated = 0;
    bytes->read(16, &stated, sizeof stated);
    if (stated > size + 8 && !is_placeholder(stated))
      fail_truncated(fmt::format("it has {} of its {} bytes", size, stated));
    return decoder;
  }

  // libsndfile lowers the stated length to what the file has room for, so it is shown a longer file. If the length
  // grows with that of the file, none is stated.
  const auto frames_in = [&](std::int64_t room) { return SndfileDecoder(ByteCursor(bytes, 0, room)).frames; };
  const std::int64_t stated = frames_in(size + (std::int64_t{1} << 33)).value_or(0);
  if (stated > *decoder->frames && stated == frames_in(size + (std::int64_t{1} << 34)) &&
      !is_placeholder(stated * decoder->channels * bytes_per_sample(decoder->encoding()))) {
    fail_truncated(*decoder->frames, stated, decoder->rate);
  }
  return decoder;
}

}  // namespace milrun::tasks
