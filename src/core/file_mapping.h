// A mapping shows whatever its file holds now, and reading past the end of a file that has shrunk raises SIGBUS.
// Weights stay mapped for as long as their model lives, so their files are watched for both.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/descriptor.h"

namespace milrun {

struct GuardedRange;

class FileMapping {
 public:
  /// Takes over a mapping of the whole file, of which `status` was read before it was made.
  static std::shared_ptr<FileMapping> adopt(std::string path, Descriptor file, const struct stat& status,
                                            const void* address);
  /// Null unless `owner` came from `adopt`, as that of `map_file`'s bytes does.
  static std::shared_ptr<FileMapping> of(const std::shared_ptr<const void>& owner);

  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping();

  /// From now on, pages that the file has lost read as zeros. So call `check` before trusting what was read.
  void watch();
  /// Throws if a watched file has been written to. To rename or delete it is no change.
  void check() const;
  /// Takes the pages that hold this part of the mapping out of the resident memory. They come back if they are read.
  void evict(std::span<const std::byte> part) const;

 private:
  /// Small enough to change without a lock.
  struct alignas(8) Stamp {
    std::uint32_t inode_changed;  ///< The low bits of that time in nanoseconds.
    std::uint32_t attributes;     ///< A hash of the name, links, owner and mode.
  };

  FileMapping(std::string path, Descriptor file, const struct stat& status, const void* address);

  Stamp stamp_of(const struct stat& status) const;
  bool is_unchanged() const;

  std::string path_;
  Descriptor file_;
  std::span<const std::byte> bytes_;
  std::int64_t modified_ns_;
  mutable std::atomic<Stamp> stamp_;
  mutable std::atomic<bool> has_changed_ = false;
  std::string version_;
  GuardedRange* guard_ = nullptr;
};

/// `observer` gets the descriptor of each file that is mapped from now on, on any thread. Null ends that. No file may
/// be being mapped meanwhile.
void observe_mapped_files(std::function<void(int descriptor)> observer);

}  // namespace milrun
