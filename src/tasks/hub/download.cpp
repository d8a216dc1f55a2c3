#include "tasks/hub/download.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>
#include <fstream>
#include <memory>
#include <system_error>
#include <vector>

#include "core/descriptor.h"
#include "core/error.h"
#include "tasks/hub/http.h"
#include "tasks/hub/interrupt.h"

namespace milrun::tasks {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path, std::error_code error = {errno, std::generic_category()}) {
  fail_environment("cannot write {}: {}", path.string(), error.message());
}

Descriptor open_or_create(const fs::path& path) {
  make_folders(path.parent_path());
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
  if (!file.is_open()) fail_to_write(path);
  return file;
}

/// The lock lasts as long as the file is open. On a file system without locks, the digest still guards the blob.
Descriptor take_lock(const Download& task) {
  for (bool has_waited = false;; has_waited = true) {
    Descriptor held = open_or_create(task.lock);
    const int file = held.number();
    struct stat status{};
    if (flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
      // Some versions of Python's filelock remove the file as they release it.
      if (fstat(file, &status) != 0 || status.st_nlink > 0) return held;
    }
    if (!has_waited) task.waiting("waiting for another process, which is fetching it");
    sleep_unless_interrupted(std::chrono::milliseconds(100));
  }
}

/// BLOB.incomplete, and the digest of what it holds.
class PartialBlob {
 public:
  explicit PartialBlob(const Download& task)
      : task_(task),
        path_(task.blob.string() + ".incomplete"),
        file_(open_or_create(path_)),
        digest_(start_digest(task.file)) {
    std::vector<char> block(1 << 20);
    for (ssize_t count = 0; (count = read(file_.number(), block.data(), block.size())) > 0; size_ += count) {
      digest_.add({block.data(), static_cast<size_t>(count)});
      throw_if_interrupted();
    }
    if (size_ > task_.file.size) restart();
  }
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob() {
    if (size_ == 0) unlink(path_.c_str());
  }

  std::int64_t size() const { return size_; }

  void restart() {
    if (ftruncate(file_.number(), 0) != 0) fail_to_write(path_);
    size_ = 0;
    digest_ = start_digest(task_.file);
  }

  void append(std::string_view bytes) {
    if (bytes.size() > task_.file.size - size_) {
      restart();
      fail_environment("the server sends more than the {} bytes that the Hub lists", task_.file.size);
    }
    digest_.add(bytes);
    while (!bytes.empty()) {
      const ssize_t count = pwrite(file_.number(), bytes.data(), bytes.size(), size_);
      if (count < 0) fail_to_write(path_);
      size_ += count;
      bytes.remove_prefix(count);
    }
    task_.progress(size_);
  }

  /// Becomes the blob if its digest is right, and else is emptied.
  bool finish() {
    if (digest_.finish() != task_.file.digest) {
      restart();
      return false;
    }
    if (fsync(file_.number()) != 0 || rename(path_.c_str(), task_.blob.c_str()) != 0) fail_to_write(task_.blob);
    std::error_code error;
    write_stamp(task_.stamp, fs::last_write_time(task_.blob, error));
    return true;
  }

 private:
  const Download& task_;
  fs::path path_;
  Descriptor file_;
  Digest digest_;
  std::int64_t size_ = 0;
};

HttpResponse request_rest(const Download& task, HttpClient& client, long timeout_s, PartialBlob& blob) {
  const std::int64_t first_byte = blob.size();
  bool has_begun = false;
  return client.get({task.url, first_byte, timeout_s}, [&](const HttpResponse& response, std::string_view bytes) {
    // A server may ignore the range, and send the whole file.
    if (!has_begun && !response.header("content-range").starts_with(fmt::format("bytes {}-", first_byte)))
      blob.restart();
    has_begun = true;
    blob.append(bytes);
  });
}

void fetch_rest(const Download& task, HttpClient& client, const HubSettings& settings, PartialBlob& blob) {
  constexpr long kRangeNotSatisfiable = 416;
  std::int64_t furthest = blob.size();
  Backoff backoff(settings, task.waiting);
  while (blob.size() < task.file.size) {
    HttpResponse response = request_rest(task, client, settings.download_timeout_s, blob);
    if (blob.size() > furthest) {
      furthest = blob.size();
      backoff.reset();
      continue;
    }
    if (response.status == kRangeNotSatisfiable && blob.size() > 0) {
      blob.restart();
      response.is_transient = true;
    }
    if (response.failure.empty()) response = {.failure = "the server ends the file early", .is_transient = true};
    if (backoff.wait_to_retry(response)) continue;
    fail_environment("{}{}", explain(response, settings),
                     blob.size() == 0 ? ""
                                      : fmt::format(". {} of {} bytes are kept, and the next run goes on from there",
                                                    blob.size(), task.file.size));
  }
}

}  // namespace

void download(const Download& task, HttpClient& client, const HubSettings& settings) {
  const Descriptor lock = take_lock(task);
  if (is_intact(task.blob, task.file, task.stamp)) return;
  PartialBlob blob(task);
  // A wrong digest may come from the bytes that an earlier run left, so a resumed download gets a second try from the
  // start.
  for (int tries = blob.size() > 0 ? 2 : 1; tries > 0; --tries) {
    fetch_rest(task, client, settings, blob);
    if (blob.finish()) return;
  }
  fail_environment("what arrived does not have the checksum that the Hub lists, and was discarded");
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_to_write(folder, error);
}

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
