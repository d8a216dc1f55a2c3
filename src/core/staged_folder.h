#pragma once

#include <filesystem>
#include <string_view>

#include "core/staged_files.h"

namespace milrun {

/// Fills a folder under a temporary name, and gives it its own only when it is whole. Without `commit`, it leaves
/// nothing behind.
class StagedFolder {
 public:
  /// The folder that is to hold `target` must exist.
  explicit StagedFolder(std::filesystem::path target);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  const std::filesystem::path& temporary_path() const { return temporary_; }

  /// `path` is relative to the folder.
  void add(const std::filesystem::path& path, FunctionRef<void(StagedFiles::Sink)> produce);
  void add(const std::filesystem::path& path, std::string_view contents);

  /// With `replace`, it deletes whatever is at the target. Without, that is an error.
  void commit(bool replace);

 private:
  std::filesystem::path target_;
  /// Holds the new folder, and after `commit` the old one.
  std::filesystem::path workspace_;
  std::filesystem::path temporary_;
};

}  // namespace milrun
