#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "core/descriptor.h"

namespace milrun::cli {

/// A hidden file beside `owner`, locked by one process at a time. Symbolic links to `owner` lead to the same hidden
/// file. The destructor removes it if it is empty.
class LockedFile {
 public:
  enum class IfHeld : std::uint8_t { kWait, kFail };

  /// Missing folders are made. Errors say that `owner` cannot be written.
  LockedFile(std::filesystem::path owner, std::string_view kind, IfHeld if_held, mode_t mode);
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return file_.number(); }

  /// Takes the cause from errno.
  [[noreturn]] void fail_to_write() const;

 private:
  std::filesystem::path owner_;
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace milrun::cli
