// What lets a rerun skip finished work.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace milrun::cli {

/// What an output was made from, kept in an extended attribute of the file. Not every file system has those.
std::optional<std::string> read_stamp(const std::filesystem::path& output);
void write_stamp(const std::filesystem::path& output, std::string_view stamp);

/// The size and the time of the last change, or "" for a pipe or a missing file.
std::string file_version(const std::filesystem::path& path);

/// The finished rows of an output that is not yet whole, in a file that grows. One process at a time may hold it, and
/// any of its threads may use it.
class Journal {
 public:
  Journal(const std::filesystem::path& output, bool start_afresh);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  static std::filesystem::path path_for(const std::filesystem::path& output);

  /// A key has no white space.
  std::optional<std::string> find(const std::string& key) const;
  void add(const std::string& key, std::string_view value);
  /// Removes the file.
  void discard();

 private:
  struct Extent {
    std::int64_t offset;
    size_t size;
  };

  void read_index();
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path output_;
  int descriptor_ = -1;
  mutable std::mutex mutex_;
  std::map<std::string, Extent> index_;
  std::int64_t end_ = 0;
};

}  // namespace milrun::cli
