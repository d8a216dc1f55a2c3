// Output files that appear whole or not at all. Each is written without a name or under a temporary one, synced, and
// renamed into place.
#pragma once

#include <filesystem>
#include <set>
#include <string_view>
#include <vector>

#include "core/function_ref.h"

namespace milrun {

/// Writes files under temporary names, and gives them their own only when all are whole. Without `commit`, it leaves
/// neither a file nor a folder behind.
class StagedFiles {
 public:
  using Sink = FunctionRef<void(std::string_view)>;

  StagedFiles() = default;
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles();

  /// `produce` passes the file's bytes to its argument, in any number of pieces. Missing folders are made. It returns
  /// the temporary name.
  std::filesystem::path add(const std::filesystem::path& path, FunctionRef<void(Sink)> produce);

  /// For the file that was added last: `commit` fails if one of its name has appeared by then.
  void forbid_replacing() { files_.back().may_replace = false; }

  /// Each file replaces the old one atomically, in the order they were added.
  void commit();

 private:
  struct File {
    std::filesystem::path temporary;
    std::filesystem::path target;
    bool may_replace = true;
  };

  void make_folder(const std::filesystem::path& folder);

  std::vector<File> files_;
  std::set<std::filesystem::path> targets_;
  std::vector<std::filesystem::path> new_folders_;
};

/// The file that writing to `path` reaches, whether or not there is one yet.
std::filesystem::path follow_links(const std::filesystem::path& path);

/// Gives a new file or folder the group, mode and access list of the one that it replaces, if there is one.
void inherit_access(const std::filesystem::path& old, int descriptor);

}  // namespace milrun
