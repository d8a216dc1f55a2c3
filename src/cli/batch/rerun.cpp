#include "cli/batch/rerun.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <system_error>

#include "core/error.h"
#include "core/mapped_file.h"
#include "tasks/digest.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStampAttribute = "user.milrun.source";

}  // namespace

std::optional<std::string> read_stamp(const fs::path& output) {
  char stamp[8192];
  const ssize_t size = getxattr(output.c_str(), kStampAttribute, stamp, sizeof stamp);
  return size < 0 ? std::nullopt : std::optional(std::string(stamp, size));
}

void write_stamp(const fs::path& output, std::string_view stamp) {
  setxattr(output.c_str(), kStampAttribute, stamp.data(), stamp.size(), 0);
}

std::string file_version(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  return fmt::format("{}@{}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

fs::path Journal::path_for(const fs::path& output) {
  return output.parent_path() /
         fmt::format(".milrun-{:.16}.rows", tasks::Digest().add(output.filename().string()).finish());
}

Journal::Journal(const fs::path& output, bool start_afresh) : output_(output) {
  std::error_code error;
  if (fs::exists(output, error) && !fs::is_regular_file(output, error))
    fail_environment("cannot write {}: it is not a regular file", output.string());
  if (output.has_parent_path()) fs::create_directories(output.parent_path(), error);
  descriptor_ = open(path_for(output).c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) fail_to_write();
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    fail_environment("cannot write {}: another milrun is writing it", output.string());
  }
  if (!start_afresh) read_index();
  if (ftruncate(descriptor_, end_) != 0) fail_to_write();
}

Journal::~Journal() {
  if (end_ == 0) discard();
  close(descriptor_);
}

// A record is "KEY SIZE\nVALUE\n". A run that was killed may have left a part of its last one.
void Journal::read_index() {
  const SharedBytes file = map_file(path_for(output_));
  const std::string_view text = file.text();
  while (true) {
    const size_t space = text.find(' ', end_);
    const size_t line_end = text.find('\n', end_);
    if (line_end == std::string_view::npos || space > line_end) return;
    size_t size = 0;
    if (std::from_chars(&text[space + 1], &text[line_end], size).ptr != &text[line_end]) return;
    if (size >= text.size() - line_end - 1 || text[line_end + 1 + size] != '\n') return;
    index_[std::string(text.substr(end_, space - end_))] = {static_cast<std::int64_t>(line_end + 1), size};
    end_ = static_cast<std::int64_t>(line_end + size + 2);
  }
}

std::optional<std::string> Journal::find(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return std::nullopt;
  std::string value(found->second.size, '\0');
  if (pread(descriptor_, value.data(), value.size(), found->second.offset) != value.size()) fail_to_write();
  return value;
}

void Journal::add(const std::string& key, std::string_view value) {
  const std::string record = fmt::format("{} {}\n{}\n", key, value.size(), value);
  const std::lock_guard lock(mutex_);
  for (size_t written = 0; written < record.size();) {
    const ssize_t count = pwrite(descriptor_, record.data() + written, record.size() - written, end_ + written);
    if (count < 0) fail_to_write();
    written += count;
  }
  end_ += static_cast<std::int64_t>(record.size());
  index_[key] = {end_ - 1 - static_cast<std::int64_t>(value.size()), value.size()};
}

void Journal::discard() { unlink(path_for(output_).c_str()); }

void Journal::fail_to_write() const {
  fail_environment("cannot write {}: {}", output_.string(), std::generic_category().message(errno));
}

}  // namespace milrun::cli
