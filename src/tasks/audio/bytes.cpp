#include "tasks/audio/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/error.h"

namespace milrun::tasks {
namespace {

/// Calls `some(done)` until it has moved `count` bytes or moves none.
template <class Some>
std::int64_t move_all(std::int64_t count, const char* what, const Some& some) {
  std::int64_t done = 0;
  while (done < count) {
    const std::int64_t moved = some(done);
    if (moved == 0) break;
    if (moved > 0) {
      done += moved;
    } else if (errno != EINTR) {
      fail_environment("{}: {}", what, std::strerror(errno));
    }
  }
  return done;
}

void append(const Descriptor& file, const void* data, std::int64_t count) {
  move_all(count, "cannot be copied to a temporary file", [&](std::int64_t done) {
    return ::write(file.number(), static_cast<const char*>(data) + done, count - done);
  });
}

std::int64_t copy_from(std::span<const std::byte> from, std::int64_t offset, void* to, std::int64_t count) {
  count = std::clamp<std::int64_t>(std::ssize(from) - offset, 0, count);
  if (count > 0) std::memcpy(to, from.data() + offset, count);
  return count;
}

class MemoryBytes final : public Bytes {
 public:
  explicit MemoryBytes(std::span<const std::byte> memory) : memory_(memory) {}

  std::int64_t read(std::int64_t offset, void* to, std::int64_t count) override {
    return copy_from(memory_, offset, to, count);
  }
  std::optional<std::int64_t> size() const override { return std::ssize(memory_); }
  Descriptor to_file() override {
    Descriptor file = opened(memfd_create("audio", MFD_CLOEXEC), "cannot be copied to a temporary file");
    append(file, memory_.data(), std::ssize(memory_));
    return file;
  }

 private:
  std::span<const std::byte> memory_;
};

// Read, not mapped: the pages of a mapping would count as memory in use.
class FileBytes final : public Bytes {
 public:
  FileBytes(Descriptor file, std::int64_t size) : file_(std::move(file)), size_(size) {}

  std::int64_t read(std::int64_t offset, void* to, std::int64_t count) override {
    if (offset >= size_) return 0;
    return move_all(count, "cannot be read", [&](std::int64_t done) {
      return pread(file_.number(), static_cast<char*>(to) + done, count - done, offset + done);
    });
  }
  std::optional<std::int64_t> size() const override { return size_; }
  Descriptor to_file() override { return opened(fcntl(file_.number(), F_DUPFD_CLOEXEC, 0), "cannot be opened"); }

 private:
  Descriptor file_;
  std::int64_t size_;
};

class PipeBytes final : public Bytes {
 public:
  explicit PipeBytes(Descriptor pipe) : pipe_(std::move(pipe)), head_(kPipeHead) {
    head_.resize(take(head_.data(), kPipeHead));
  }

  std::int64_t read(std::int64_t offset, void* to, std::int64_t count) override {
    const std::int64_t kept = copy_from(head_, offset, to, count);
    if (kept == count || offset + kept != taken_) return kept;
    return kept + take(static_cast<char*>(to) + kept, count - kept);
  }
  std::optional<std::int64_t> size() const override { return std::nullopt; }
  Descriptor to_file() override {
    const char* folder = std::getenv("TMPDIR");
    std::string name = fmt::format("{}/milrun-XXXXXX", folder && *folder ? folder : "/tmp");
    Descriptor file = opened(mkostemp(name.data(), O_CLOEXEC), "cannot be copied to a temporary file in TMPDIR");
    unlink(name.c_str());
    append(file, head_.data(), std::ssize(head_));
    std::vector<std::byte> block(1 << 16);
    while (const std::int64_t count = take(block.data(), std::ssize(block))) append(file, block.data(), count);
    return file;
  }

 private:
  std::int64_t take(void* to, std::int64_t count) {
    const std::int64_t taken = move_all(count, "cannot be read", [&](std::int64_t done) {
      return ::read(pipe_.number(), static_cast<char*>(to) + done, count - done);
    });
    taken_ += taken;
    return taken;
  }

  Descriptor pipe_;
  std::vector<std::byte> head_;
  std::int64_t taken_ = 0;
};

}  // namespace

Descriptor opened(int number, const char* what) {
  if (number < 0) fail_environment("{}: {}", what, std::strerror(errno));
  return Descriptor(number);
}

std::shared_ptr<Bytes> Bytes::of(std::span<const std::byte> memory) { return std::make_shared<MemoryBytes>(memory); }

std::shared_ptr<Bytes> Bytes::of(Descriptor file) {
  struct stat status{};
  if (fstat(file.number(), &status) != 0) fail_environment("cannot be read: {}", std::strerror(errno));
  if (S_ISDIR(status.st_mode)) fail_input("is a folder, not a file");
  if (S_ISREG(status.st_mode)) return std::make_shared<FileBytes>(std::move(file), status.st_size);
  if (isatty(file.number())) fail_input("is a terminal; name a file, or pipe one in");
  return std::make_shared<PipeBytes>(std::move(file));
}

std::shared_ptr<Bytes> Bytes::open(const std::filesystem::path& path) {
  const int number = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  return of(opened(number, "cannot be opened"));
}

std::string Bytes::text(std::int64_t offset, std::int64_t count) {
  std::string text(count, '\0');
  text.resize(read(offset, text.data(), count));
  return text;
}

std::int64_t ByteCursor::read(void* to, std::int64_t count) noexcept {
  count = std::min(count, size_ - position_);
  if (count <= 0) return 0;
  try {
    count = bytes_->read(begin_ + position_, to, count);
  } catch (...) {
    failure_ = std::current_exception();
    return 0;
  }
  position_ += count;
  return count;
}

std::int64_t ByteCursor::seek(std::int64_t offset, int whence) noexcept {
  const std::int64_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position_ : size_;
  std::int64_t position = 0;
  if (__builtin_add_overflow(origin, offset, &position) || position < 0) return -1;
  return position_ = position;
}

void ByteCursor::check() const {
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace milrun::tasks
