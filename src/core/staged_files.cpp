#include "core/staged_files.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/error.h"

namespace milrun {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path, std::error_code error = {errno, std::generic_category()}) {
  fail_environment("cannot write {}: {}", path.string(), error.message());
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

using OpenFile = std::unique_ptr<std::FILE, CloseFile>;

OpenFile open_for_writing(const fs::path& path, int flags, mode_t mode) {
  const int descriptor = open(path.c_str(), flags | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor < 0) return nullptr;
  OpenFile file(fdopen(descriptor, "wb"));
  if (!file) close(descriptor);
  return file;
}

/// A file that has no name yet, so that a kill leaves nothing of it. Null if the system cannot make one and name it
/// later.
OpenFile open_nameless(const fs::path& folder) {
  if (access("/proc/self/fd", X_OK) != 0) return nullptr;
  return open_for_writing(folder.empty() ? "." : folder, O_TMPFILE, 0666);
}

bool give_name(std::FILE* file, const fs::path& name) {
  return linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", fileno(file)).c_str(), AT_FDCWD, name.c_str(),
                AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

fs::path follow_links(const fs::path& path) {
  std::error_code error;
  fs::path target = path;
  // The count is bounded, since links could have been made into a loop after the caller examined them.
  for (int links = 0; links < MAXSYMLINKS && fs::is_symlink(target, error); ++links)
    target = target.parent_path() / fs::read_symlink(target, error);
  const fs::path folder = fs::canonical(target.has_parent_path() ? target.parent_path() : ".", error);
  // `canonical` fails if a folder above cannot be searched, and the path may be writable all the same.
  return error ? target : folder / target.filename();
}

void inherit_access(const fs::path& old, int descriptor) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  struct stat status{};
  if (stat(old.c_str(), &status) != 0) return;
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(old.c_str(), kAccessList, list.data(), list.size());
  // The folder may have given the new file a list that the old one lacks.
  size > 0 ? fsetxattr(descriptor, kAccessList, list.data(), size, 0) : fremovexattr(descriptor, kAccessList);
  // If the file cannot have the old group, its own group gets no more rights than everyone has.
  if (fchown(descriptor, -1, status.st_gid) != 0) status.st_mode &= ~S_IRWXG | (status.st_mode & S_IRWXO) << 3;
  fchmod(descriptor, status.st_mode & ALLPERMS);
}

StagedFiles::~StagedFiles() {
  std::error_code ignored;
  for (const File& file : files_) fs::remove(file.temporary, ignored);
  for (size_t i = new_folders_.size(); i-- > 0;) fs::remove(new_folders_[i], ignored);
}

void StagedFiles::make_folder(const fs::path& folder) {
  std::error_code error;
  if (!folder.has_relative_path() || fs::is_directory(folder, error)) return;
  make_folder(folder.parent_path());
  if (fs::create_directory(folder, error)) new_folders_.push_back(folder);
  if (error == std::errc::file_exists) error = std::make_error_code(std::errc::not_a_directory);
  if (error) fail_to_write(folder, error);
}

fs::path StagedFiles::add(const fs::path& path, FunctionRef<void(Sink)> produce) {
  make_folder(path.parent_path());
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (error && error != std::errc::no_such_file_or_directory) fail_to_write(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old))
    fail_environment("cannot write {}: it is not a regular file", path.string());
  const fs::path target = follow_links(path);
  if (!targets_.insert(target).second)
    fail_input("two results would be written to {}; name another file for one", path.string());

  const auto take_temporary_name = [&](FunctionRef<bool(const fs::path&)> create) {
    for (size_t attempt = files_.size();; ++attempt) {
      const fs::path temporary = target.parent_path() / fmt::format(".milrun-{}-{}.tmp", getpid(), attempt);
      if (create(temporary)) return files_.push_back({temporary, target});
      if (errno != EEXIST) fail_to_write(path);
    }
  };
  OpenFile file = open_nameless(target.parent_path());
  const bool is_nameless = file != nullptr;
  if (!is_nameless) {
    take_temporary_name([&](const fs::path& name) {
      // A replacement starts private: whoever opened it now could keep reading after it has got the old file's mode.
      file = open_for_writing(name, O_CREAT | O_EXCL, fs::exists(old) ? 0600 : 0666);
      return file != nullptr;
    });
  }
  inherit_access(target, fileno(file.get()));

  produce([&](std::string_view bytes) {
    if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size()) fail_to_write(path);
  });
  // Without the sync, a power cut could leave an empty file in the place of the old one.
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) fail_to_write(path);
  if (is_nameless) take_temporary_name([&](const fs::path& name) { return give_name(file.get(), name); });
  return files_.back().temporary;
}

void StagedFiles::commit() {
  for (const File& file : files_) {
    if (!file.may_replace) {
      if (renameat2(AT_FDCWD, file.temporary.c_str(), AT_FDCWD, file.target.c_str(), RENAME_NOREPLACE) == 0) continue;
      // Some file systems, NFS among them, lack that flag.
      if (errno != EINVAL && errno != ENOSYS) fail_to_write(file.target);
    }
    std::error_code error;
    fs::rename(file.temporary, file.target, error);
    if (error) fail_to_write(file.target, error);
  }
  files_.clear();
  targets_.clear();
  new_folders_.clear();
}

}  // namespace milrun
