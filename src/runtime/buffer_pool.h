#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/buffer.h"

namespace milrun::runtime {

/// The memory of one call's values. A buffer goes back to the pool when the last value or view that uses it dies, and
/// stays there for later calls, so that calls allocate nothing once their sizes have been seen.
class BufferPool {
 public:
  using Id = int;
  static constexpr Id kNone = -1;

  /// While it lives, its pool is the current one of this thread.
  class InUse {
   public:
    explicit InUse(BufferPool& pool) : outer_(std::exchange(current_, &pool)) {}
    InUse(const InUse&) = delete;
    InUse& operator=(const InUse&) = delete;
    ~InUse() { current_ = outer_; }

   private:
    BufferPool* outer_;
  };

  /// Frees the buffers of the current pool that have no user.
  static void trim_current();

  /// A buffer with one user.
  Id acquire(std::size_t bytes);
  void share(Id id) {
    if (id != kNone) ++entries_[id].users;
  }
  void release(Id id) {
    if (id != kNone && --entries_[id].users == 0) put_back(id);
  }
  bool has_one_user(Id id) const { return id != kNone && entries_[id].users == 1; }
  void release_all();
  std::byte* data(Id id) const { return entries_[id].buffer.data(); }

 private:
  struct Entry {
    Buffer buffer;
    int users = 0;
    std::uint64_t freed_at = 0;
  };

  void put_back(Id id);
  /// Takes the free buffer in that range of sizes that was used last, and so is the likeliest to be in a cache.
  Id take(std::size_t least, std::size_t most);

  static inline thread_local BufferPool* current_ = nullptr;

  std::vector<Entry> entries_;
  /// By the bits of their size, so that a search passes over no great number of others. The one used last is last.
  std::array<std::vector<Id>, 65> free_;
  std::uint64_t clock_ = 0;
};

}  // namespace milrun::runtime
