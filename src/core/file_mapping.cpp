#include "core/file_mapping.h"

#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <mutex>

#include "core/error.h"
#include "core/file_version.h"

namespace milrun {

/// The signal handler can take no lock, so these form a list that only grows, and free ones are used again.
struct GuardedRange {
  std::atomic<bool> is_taken = true;
  std::atomic<const std::byte*> begin = nullptr;
  std::atomic<size_t> size = 0;
  std::atomic<bool> has_lost_pages = false;
  GuardedRange* next = nullptr;
};

namespace {

std::atomic<GuardedRange*> guarded_ranges = nullptr;
struct sigaction earlier_action;
std::function<void(int)> mapping_observer;

/// A deleter of its own type lets `of` recognise a FileMapping behind a shared_ptr<void>.
struct DeleteMapping : std::default_delete<FileMapping> {};

std::int64_t nanoseconds(const timespec& time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

bool replace_with_zeros(const void* address) {
  for (GuardedRange* range = guarded_ranges; range != nullptr; range = range->next) {
    const std::byte* begin = range->begin;
    const size_t size = range->size;
    const size_t offset = reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(begin);
    if (begin == nullptr || offset >= size || range->begin != begin) continue;
    range->has_lost_pages = true;
    return mmap(const_cast<std::byte*>(begin), size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
           begin;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const bool is_handled = info->si_code == BUS_ADRERR && replace_with_zeros(info->si_addr);
  errno = saved_errno;
  if (is_handled) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    sigaction(number, &earlier_action, nullptr);
    raise(number);
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(number, info, context);
  } else {
    earlier_action.sa_handler(number);
  }
}

GuardedRange* take_range() {
  static std::once_flag has_handler;
  std::call_once(has_handler, [] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &earlier_action);
  });
  for (GuardedRange* range = guarded_ranges; range != nullptr; range = range->next) {
    if (!range->is_taken.exchange(true)) return range;
  }
  auto* range = new GuardedRange{.next = guarded_ranges};
  while (!guarded_ranges.compare_exchange_weak(range->next, range)) {
  }
  return range;
}

}  // namespace

FileMapping::FileMapping(std::string path, Descriptor file, const struct stat& status, const void* address)
    : path_(std::move(path)),
      file_(std::move(file)),
      bytes_(static_cast<const std::byte*>(address), status.st_size),
      modified_ns_(nanoseconds(status.st_mtim)) {}

FileMapping::Stamp FileMapping::stamp_of(const struct stat& status) const {
  std::error_code error;
  const std::string name =
      std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", file_.number()), error).filename();
  const std::string attributes =
      fmt::format("{} {} {} {} {}", status.st_nlink, status.st_uid, status.st_gid, status.st_mode, name);
  return {static_cast<std::uint32_t>(nanoseconds(status.st_ctim)),
          static_cast<std::uint32_t>(std::hash<std::string>()(attributes))};
}

FileMapping::~FileMapping() {
  if (guard_ != nullptr) {
    guard_->begin = nullptr;
    guard_->is_taken = false;
  }
  munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

std::shared_ptr<FileMapping> FileMapping::adopt(std::string path, Descriptor file, const struct stat& status,
                                                const void* address) {
  std::shared_ptr<FileMapping> mapping(new FileMapping(std::move(path), std::move(file), status, address),
                                       DeleteMapping());
  if (mapping_observer) mapping_observer(mapping->file_.number());
  return mapping;
}

std::shared_ptr<FileMapping> FileMapping::of(const std::shared_ptr<const void>& owner) {
  if (std::get_deleter<DeleteMapping>(owner) == nullptr) return nullptr;
  return std::static_pointer_cast<FileMapping>(std::const_pointer_cast<void>(owner));
}

void FileMapping::watch() {
  if (guard_ != nullptr) return;
  struct stat status{};
  fstat(file_.number(), &status);
  stamp_ = stamp_of(status);
  version_ = file_version(file_.number());
  guard_ = take_range();
  guard_->has_lost_pages = false;
  guard_->size = bytes_.size();
  guard_->begin = bytes_.data();
}

bool FileMapping::is_unchanged() const {
  struct stat status{};
  if (guard_->has_lost_pages || fstat(file_.number(), &status) != 0 || status.st_size != std::ssize(bytes_) ||
      nanoseconds(status.st_mtim) != modified_ns_) {
    has_changed_ = true;
  }
  if (has_changed_) return false;
  const Stamp seen = stamp_;
  if (static_cast<std::uint32_t>(nanoseconds(status.st_ctim)) == seen.inode_changed) return true;
  // A writer can restore the mtime, but not the ctime. The ctime also moves with a new name, owner or mode, which does
  // no harm, so it is accepted if one of those has changed and the sampled checksum has not. A refusal is not
  // remembered, since a rename moves the ctime just before the name.
  const Stamp now = stamp_of(status);
  if (now.attributes == seen.attributes || file_version(file_.number()) != version_) return false;
  stamp_ = now;
  return true;
}

void FileMapping::evict(std::span<const std::byte> part) const {
  // This advice would erase any other memory.
  if (part.data() < bytes_.data() || part.data() + part.size() > bytes_.data() + bytes_.size()) return;
  const auto into_page = (part.data() - bytes_.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

void FileMapping::check() const {
  if (guard_ == nullptr || is_unchanged()) return;
  fail_environment(
      "{} was written to or touched, or could not be read, after the model was loaded; load the model again. To update "
      "a model that is in use, write a new file and rename it",
      path_);
}

void observe_mapped_files(std::function<void(int)> observer) { mapping_observer = std::move(observer); }

}  // namespace milrun
