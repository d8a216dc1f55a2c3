#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace milrun {

inline std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Read-only bytes, and what keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;

  static SharedBytes own(std::vector<std::byte> bytes);

  std::string_view text() const { return text_of(bytes); }
};

/// Maps a whole regular file, following links. Its pages are read on first use, and shared between processes.
SharedBytes map_file(const std::filesystem::path& path);

/// Whether a file that starts so is the stub that a clone without Git LFS has in the place of a large file.
inline bool is_lfs_pointer(std::string_view start) { return start.starts_with("version https://git-lfs"); }

}  // namespace milrun
