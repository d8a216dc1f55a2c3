#pragma once

#include <cstddef>
#include <vector>

#include "core/buffer.h"

namespace milrun::runtime {

/// The memory of one call's values. A buffer goes back to the pool when the last value or view that uses it dies, and
/// stays there for later calls, so that calls allocate nothing once their sizes have been seen.
class BufferPool {
 public:
  using Id = int;
  static constexpr Id kNone = -1;

  /// A buffer with one user.
  Id acquire(std::size_t bytes);
  void share(Id id) {
    if (id != kNone) ++entries_[id].users;
  }
  void release(Id id) {
    if (id != kNone && --entries_[id].users == 0) free_.push_back(id);
  }
  void release_all();
  std::byte* data(Id id) const { return entries_[id].buffer.data(); }

 private:
  struct Entry {
    Buffer buffer;
    int users = 0;
  };

  std::vector<Entry> entries_;
  std::vector<Id> free_;  ///< The one used last, and so the likeliest to be in a cache, is last.
};

}  // namespace milrun::runtime
