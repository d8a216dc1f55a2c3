#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "core/error.h"

namespace milrun::formats {

static_assert(std::endian::native == std::endian::little, "the file formats are read as the CPU stores numbers");

/// Reads little-endian fields in order, and throws at the end of the bytes.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, std::uint64_t position = 0) : bytes_(bytes) { take(position); }

  std::string_view take(std::uint64_t count) {
    if (count > remaining()) {
      fail("the file is cut short: it has {} bytes, and {} more are expected after byte {}", bytes_.size(), count,
           position_);
    }
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  std::uint64_t remaining() const { return bytes_.size() - position_; }

 private:
  std::string_view bytes_;
  std::uint64_t position_ = 0;
};

}  // namespace milrun::formats
