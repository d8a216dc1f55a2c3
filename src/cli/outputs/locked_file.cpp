#include "cli/outputs/locked_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "cli/outputs/marks.h"
#include "core/error.h"

namespace milrun::cli {

namespace fs = std::filesystem;

LockedFile::LockedFile(fs::path owner, std::string_view kind, IfHeld if_held, mode_t mode) : owner_(std::move(owner)) {
  std::error_code error;
  if (fs::exists(owner_, error) && !fs::is_regular_file(owner_, error))
    fail_environment("cannot write {}: it is not a regular file", owner_.string());
  error.clear();
  if (owner_.has_parent_path()) fs::create_directories(owner_.parent_path(), error);
  if (error) fail_environment("cannot write {}: {}", owner_.string(), error.message());
  path_ = hidden_companion(follow_links(owner_), kind);
  struct stat held{};
  struct stat named{};
  // The last holder may have removed the file between our open and our lock.
  do {
    file_ = Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, mode));
    if (!file_.is_open() || fstat(file_.number(), &held) != 0) fail_to_write();
    if (flock(file_.number(), if_held == IfHeld::kWait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      fail_environment("cannot write {}: another milrun is writing it", owner_.string());
  } while (stat(path_.c_str(), &named) != 0 || named.st_ino != held.st_ino);
}

LockedFile::~LockedFile() {
  if (lseek(file_.number(), 0, SEEK_END) == 0) unlink(path_.c_str());
}

void LockedFile::fail_to_write() const {
  fail_environment("cannot write {}: {}", owner_.string(), std::generic_category().message(errno));
}

}  // namespace milrun::cli
