#include "tasks/hub/blob.h"

#include <fmt/core.h>

#include <fstream>
#include <vector>

#include "tasks/hub/interrupt.h"

namespace milrun::tasks {

namespace fs = std::filesystem;

Digest start_digest(const HubFile& file) {
  const bool is_git_blob = is_commit_hash(file.digest);
  Digest digest(is_git_blob ? Digest::Kind::kSha1 : Digest::Kind::kSha256);
  if (is_git_blob) digest.add(fmt::format("blob {}{}", file.size, '\0'));
  return digest;
}

bool is_intact(const fs::path& path, const HubFile& file, const fs::path& stamp) {
  std::error_code error;
  if (fs::file_size(path, error) != static_cast<std::uintmax_t>(file.size) || error) return false;
  if (file.digest.empty()) return true;
  const fs::file_time_type modified = fs::last_write_time(path, error);
  if (!error && fs::last_write_time(stamp, error) == modified) return true;

  Digest digest = start_digest(file);
  std::ifstream stream(path, std::ios::binary);
  std::vector<char> block(1 << 20);
  while (stream.read(block.data(), std::ssize(block)).gcount() > 0) {
    digest.add({block.data(), static_cast<size_t>(stream.gcount())});
    throw_if_interrupted();
  }
  if (digest.finish() != file.digest) return false;
  write_stamp(stamp, modified);
  return true;
}

void write_stamp(const fs::path& stamp, fs::file_time_type modified) {
  std::error_code error;
  fs::create_directories(stamp.parent_path(), error);
  // Only a file's owner may set its time, and a cache may have several users.
  fs::remove(stamp, error);
  std::ofstream(stamp).close();
  fs::last_write_time(stamp, modified, error);
}

}  // namespace milrun::tasks
