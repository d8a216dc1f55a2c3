#include "formats/byte_stream.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <string>

#include "core/error.h"
#include "core/file_mapping.h"
#include "core/memory.h"

namespace milrun::formats {
namespace {

void check_piece(std::uint64_t offset, std::uint64_t count, std::uint64_t size) {
  if (offset > size || count > size - offset)
    fail_input("it is cut short: it has {} bytes, and {} are needed", size, offset + count);
}

/// Follows the reads that extend what has been read from the start.
class RunningCrc {
 public:
  RunningCrc(std::optional<std::uint32_t> expected, std::uint64_t size) : expected_(expected), size_(size) {}

  void add(std::uint64_t offset, std::string_view piece) {
    if (!expected_ || offset > covered_ || offset + piece.size() <= covered_) return;
    piece.remove_prefix(covered_ - offset);
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
    covered_ += piece.size();
    if (covered_ == size_ && crc_ != *expected_) fail("the zip archive is damaged: the entry's checksum is wrong");
  }

 private:
  std::optional<std::uint32_t> expected_;
  std::uint64_t size_;
  std::uint64_t covered_ = 0;
  std::uint32_t crc_ = 0;
};

/// The kernel maps the pages around one that is read too, so all are dropped and not just the last piece's.
void drop_pages(const SharedBytes& bytes) {
  if (const auto mapping = FileMapping::of(bytes.owner)) mapping->evict(bytes.bytes);
}

class StoredStream : public ByteStream {
 public:
  StoredStream(SharedBytes bytes, std::optional<std::uint32_t> crc)
      : bytes_(std::move(bytes)), crc_(crc, bytes_.bytes.size()) {}

  std::uint64_t size() const override { return bytes_.bytes.size(); }

  std::string_view read(std::uint64_t offset, std::uint64_t count) override {
    check_piece(offset, count, size());
    drop_pages(bytes_);
    const std::string_view piece = bytes_.text().substr(offset, count);
    crc_.add(offset, piece);
    return piece;
  }

 private:
  SharedBytes bytes_;
  RunningCrc crc_;
};

class InflatingStream : public ByteStream {
 public:
  InflatingStream(SharedBytes packed, std::uint64_t size, std::uint32_t crc)
      : packed_(std::move(packed)), size_(size), crc_(crc, size) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) fail_environment("out of memory");
  }
  InflatingStream(const InflatingStream&) = delete;
  InflatingStream& operator=(const InflatingStream&) = delete;
  ~InflatingStream() override { inflateEnd(&stream_); }

  std::uint64_t size() const override { return size_; }

  std::string_view read(std::uint64_t offset, std::uint64_t count) override {
    constexpr std::uint64_t kSkippedAtOnce = 1 << 20;
    check_piece(offset, count, size_);
    if (offset + piece_.size() == stream_.total_out && count == piece_.size()) return piece_;
    if (offset < stream_.total_out) inflateReset(&stream_);
    while (stream_.total_out < offset) inflate_piece(std::min(kSkippedAtOnce, offset - stream_.total_out));
    inflate_piece(count);
    return piece_;
  }

 private:
  void inflate_piece(std::uint64_t count) {
    const std::uint64_t start = stream_.total_out;
    const MemoryCharge fits_the_limit(count);
    piece_.resize(count);
    stream_.next_in = reinterpret_cast<const Bytef*>(packed_.bytes.data()) + stream_.total_in;
    stream_.next_out = reinterpret_cast<Bytef*>(piece_.data());
    for (int status = Z_OK; stream_.total_out < start + count;) {
      if (status != Z_OK) fail("the zip archive is damaged: the entry does not decompress");
      // zlib counts the bytes of one call in 32 bits.
      stream_.avail_in = std::min<std::uint64_t>(packed_.bytes.size() - stream_.total_in, UINT32_MAX);
      stream_.avail_out = std::min<std::uint64_t>(start + count - stream_.total_out, UINT32_MAX);
      status = inflate(&stream_, Z_NO_FLUSH);
    }
    drop_pages(packed_);
    crc_.add(start, piece_);
  }

  SharedBytes packed_;
  std::uint64_t size_;
  RunningCrc crc_;
  z_stream stream_ = {};
  std::string piece_;
};

}  // namespace

std::unique_ptr<ByteStream> stream_of(SharedBytes bytes, std::optional<std::uint32_t> crc) {
  return std::make_unique<StoredStream>(std::move(bytes), crc);
}

std::unique_ptr<ByteStream> inflating_stream_of(SharedBytes packed, std::uint64_t size, std::uint32_t crc) {
  return std::make_unique<InflatingStream>(std::move(packed), size, crc);
}

}  // namespace milrun::formats
