#include "tasks/audio/decoder.h"

#include <endian.h>

#include <bit>

#include "core/error.h"
#include "core/mapped_file.h"

namespace milrun::tasks {
namespace {

unsigned byte_at(std::string_view text, std::size_t index) { return static_cast<unsigned char>(text[index]); }

bool starts_as_mp3(Bytes& bytes) {
  std::string start = bytes.text(skip_tags(bytes), 4096);
  start.erase(0, start.find_first_not_of('\0'));  // Some taggers leave padding that they do not count.
  // Eleven bits of sync and a layer. AAC has the same sync, with layer 0.
  return start.size() >= 2 && byte_at(start, 0) == 0xFF && byte_at(start, 1) >= 0xE0 && (byte_at(start, 1) & 6) != 0;
}

/// Walks the pages. libsndfile would stop with no error at a broken one, or at the end of the first stream.
/// A missing end-of-stream mark is no fault: many recorders never write it.
int count_ogg_streams(Bytes& bytes) {
  constexpr std::size_t kHeader = 27;
  const std::int64_t size = *bytes.size();
  int streams = 0;
  for (std::int64_t offset = 0; offset < size;) {
    const std::string page = bytes.text(offset, kHeader + 255);
    if (!std::string_view("OggS").starts_with(page.substr(0, 4))) {
      if (size - offset <= 4096) break;  // Room for a tag or padding.
      fail_input("is damaged: there is no Ogg page at byte {}", offset);
    }
    const std::size_t header = page.size() < kHeader ? kHeader : kHeader + byte_at(page, kHeader - 1);
    offset += header;
    for (std::size_t i = kHeader; i < header && i < page.size(); ++i) offset += byte_at(page, i);
    if (offset > size) fail_truncated("it ends in the middle of an Ogg page");
    if (byte_at(page, 5) & 2) ++streams;
  }
  return streams;
}

template <class Number>
Number number_at(Bytes& bytes, std::int64_t offset) {
  Number number{};
  bytes.read(offset, &number, sizeof number);
  return number;
}

/// The bytes that an AVI, ASF or FLV file says it has, or 0. ffmpeg reads a truncated one with no error.
double stated_size(Bytes& bytes) {
  const std::string start = bytes.text(0, 4096);
  if (start.starts_with("RIFF") && bytes.text(8, 4) == "AVI ") {
    std::int64_t end = 0;  // A large file is several RIFF chunks in a row.
    while (bytes.text(end, 4) == "RIFF") {
      const auto size = number_at<std::uint32_t>(bytes, end + 4);
      if (size == UINT32_MAX) return 0;  // It was written to a pipe.
      end += 8 + std::int64_t{size};
    }
    return static_cast<double>(end);
  }
  // The GUIDs of the header and of its file properties, whose first flag marks a live stream.
  if (const std::size_t at = start.find("\xA1\xDC\xAB\x8C\x47\xA9\xCF\x11");
      start.starts_with("\x30\x26\xB2\x75") && at != std::string::npos) {
    return number_at<std::uint8_t>(bytes, at + 88) & 1 ? 0
                                                       : static_cast<double>(number_at<std::uint64_t>(bytes, at + 40));
  }
  if (const std::size_t at = start.find(std::string_view("\0\x08"
                                                         "filesize\0",
                                                         11));
      start.starts_with("FLV") && at != std::string::npos) {
    return std::bit_cast<double>(be64toh(number_at<std::uint64_t>(bytes, at + 11)));
  }
  return 0;
}

}  // namespace

std::int64_t skip_tags(Bytes& bytes) {
  constexpr int kHeader = 10;
  for (std::int64_t offset = 0;;) {
    const std::string tag = bytes.text(offset, kHeader);
    if (tag.size() < kHeader || !tag.starts_with("ID3")) return offset;
    std::int64_t size = 0;
    for (int i = 6; i < kHeader; ++i) size = size << 7 | (byte_at(tag, i) & 0x7F);
    const bool has_footer = byte_at(tag, 5) & 0x10;
    offset += size + (has_footer ? 2 : 1) * kHeader;
  }
}

std::unique_ptr<Decoder> open_decoder(const std::shared_ptr<Bytes>& bytes) {
  const std::string start = bytes->text(0, 64);
  if (start.empty()) fail_input("is empty");
  if (is_lfs_pointer(start)) fail_input("is a Git LFS pointer, not audio; run 'git lfs pull'");
  if (auto decoder = open_plain_wav(bytes)) return decoder;
  if (!bytes->size()) return open_decoder(Bytes::of(bytes->to_file()));

  if (const double stated = stated_size(*bytes); stated > static_cast<double>(*bytes->size()))
    fail_truncated(fmt::format("it has {} of its {} bytes", *bytes->size(), stated));

  std::string reason;
  if (start.starts_with("OggS") && count_ogg_streams(*bytes) > 1) {
    reason = "it has several Ogg streams";
  } else if (start.starts_with("ID3") && bytes->text(skip_tags(*bytes), 4) == "RIFF") {
    reason = "it has a tag before its WAV header";  // libsndfile would lose as many bytes at the end.
  } else if (auto decoder = starts_as_mp3(*bytes) ? open_mp3(bytes) : open_sndfile(bytes, reason)) {
    return decoder;
  }
  if (auto decoder = open_with_ffmpeg(*bytes)) return decoder;
  if (!reason.empty()) fail_input("cannot be read ({}); ffmpeg may manage, but is not installed", reason);
  fail_input("is not WAV, FLAC, Ogg or MP3 audio; other formats, such as .m4a, need ffmpeg, which is not installed");
}

void fail_truncated(std::int64_t frames, std::int64_t stated_frames, double rate) {
  fail_truncated(
      fmt::format("it holds {:.3f} s of the {:.3f} s that its header states", frames / rate, stated_frames / rate));
}

void fail_truncated(std::string_view evidence) {
  fail_input("is truncated or damaged: {}; to use what is there, convert it, as with 'ffmpeg -i FILE whole.wav'",
             evidence);
}

}  // namespace milrun::tasks
