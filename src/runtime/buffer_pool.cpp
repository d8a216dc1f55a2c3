#include "runtime/buffer_pool.h"

#include <algorithm>

namespace milrun::runtime {

BufferPool::Id BufferPool::acquire(std::size_t bytes) {
  // A long-lived small value must not hold a large buffer that another then has to duplicate.
  constexpr std::size_t kSmall = 1024;
  const auto most_recent = [&](std::size_t least, std::size_t most) {
    return std::find_if(free_.rbegin(), free_.rend(), [&](Id id) {
      const std::size_t capacity = entries_[id].buffer.capacity();
      return capacity >= least && capacity <= most;
    });
  };
  auto found = most_recent(bytes, std::max(kSmall, 3 * bytes));
  if (found == free_.rend()) found = most_recent(bytes / 2, bytes);
  if (found == free_.rend()) {
    free_.push_back(static_cast<Id>(entries_.size()));
    entries_.emplace_back();
    found = free_.rbegin();
  }
  const Id id = *found;
  entries_[id].buffer.reserve(bytes);
  entries_[id].users = 1;
  free_.erase(std::next(found).base());
  return id;
}

void BufferPool::release_all() {
  free_.clear();
  for (Id id = 0; id < std::ssize(entries_); ++id) {
    entries_[id].users = 0;
    free_.push_back(id);
  }
}

}  // namespace milrun::runtime
