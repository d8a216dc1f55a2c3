// Reads a file or an entry of an archive piece by piece, and keeps only the last piece in memory.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "core/mapped_file.h"

namespace milrun::formats {

class ByteStream {
 public:
  virtual ~ByteStream() = default;

  virtual std::uint64_t size() const = 0;
  /// The result is valid until the next call. It throws if there are not that many bytes.
  virtual std::string_view read(std::uint64_t offset, std::uint64_t count) = 0;
};

/// `crc` is checked when the last byte is read, unless some were skipped on the way there.
std::unique_ptr<ByteStream> stream_of(SharedBytes bytes, std::optional<std::uint32_t> crc = {});
/// Of deflated bytes. A step back starts again from the beginning.
std::unique_ptr<ByteStream> inflating_stream_of(SharedBytes packed, std::uint64_t size, std::uint32_t crc);

}  // namespace milrun::formats
