// Where encoded audio comes from: a file, a pipe or memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/descriptor.h"

namespace milrun::tasks {

/// Throws with errno's text after `what` if `number` is negative.
Descriptor opened(int number, const char* what);

class Bytes {
 public:
  /// A pipe keeps this much of its start. The rest can be read only once, and in order.
  static constexpr std::int64_t kPipeHead = 16384;

  static std::shared_ptr<Bytes> of(std::span<const std::byte> memory);
  static std::shared_ptr<Bytes> of(Descriptor file);
  /// "-" is the standard input.
  static std::shared_ptr<Bytes> open(const std::filesystem::path& path);

  virtual ~Bytes() = default;

  /// Returns how many bytes it wrote. That is fewer than `count` only at the end.
  virtual std::int64_t read(std::int64_t offset, void* to, std::int64_t count) = 0;
  /// A pipe has none.
  virtual std::optional<std::int64_t> size() const = 0;
  /// A regular file with these bytes. Those of a pipe go to a temporary one, which has no name.
  virtual Descriptor to_file() = 0;

  /// The bytes at `offset`, or fewer at the end.
  std::string text(std::int64_t offset, std::int64_t count);
};

/// A part of some bytes, with the calls that C libraries read a file through. No exception may pass through those, so
/// a failed read looks like the end, and `check` throws it.
class ByteCursor {
 public:
  ByteCursor(std::shared_ptr<Bytes> bytes, std::int64_t begin, std::int64_t size)
      : bytes_(std::move(bytes)), begin_(begin), size_(size) {}

  std::int64_t read(void* to, std::int64_t count) noexcept;
  std::int64_t seek(std::int64_t offset, int whence) noexcept;
  std::int64_t position() const { return position_; }
  std::int64_t size() const { return size_; }
  void check() const;

 private:
  std::shared_ptr<Bytes> bytes_;
  std::int64_t begin_;
  std::int64_t size_;
  std::int64_t position_ = 0;
  std::exception_ptr failure_;
};

}  // namespace milrun::tasks
