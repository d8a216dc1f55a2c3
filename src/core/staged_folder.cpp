#include "core/staged_folder.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>
#include <utility>

#include "core/descriptor.h"
#include "core/error.h"

namespace milrun {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_place(const fs::path& path, int code) {
  fail_environment("cannot write {}: {}", path.string(), std::generic_category().message(code));
}

}  // namespace

StagedFolder::StagedFolder(fs::path target) : target_(std::move(target)) {
  std::string name = (target_.parent_path() / ".milrun-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) fail_to_place(target_, errno);
  workspace_ = name;
  temporary_ = workspace_ / target_.filename();
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(workspace_, ignored);
}

void StagedFolder::add(const fs::path& path, FunctionRef<void(StagedFiles::Sink)> produce) {
  StagedFiles file;
  file.add(temporary_ / path, produce);
  file.commit();
}

void StagedFolder::add(const fs::path& path, std::string_view contents) {
  add(path, [&](StagedFiles::Sink write) { write(contents); });
}

void StagedFolder::commit(bool replace) {
  inherit_access(target_, Descriptor(open(temporary_.c_str(), O_RDONLY | O_CLOEXEC)).number());
  if (replace && renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0) return;
  // Some file systems, NFS among them, cannot exchange two names atomically.
  const fs::path old = workspace_ / (target_.filename().string() + ".old");
  const bool has_old = replace && std::rename(target_.c_str(), old.c_str()) == 0;
  // A folder can only be renamed over an empty one, so this destroys nothing.
  if (std::rename(temporary_.c_str(), target_.c_str()) == 0) return;
  const int cause = errno;
  if (has_old) std::rename(old.c_str(), target_.c_str());
  fail_to_place(target_, cause);
}

}  // namespace milrun
