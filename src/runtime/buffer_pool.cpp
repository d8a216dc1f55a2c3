#include "runtime/buffer_pool.h"

#include <algorithm>
#include <bit>

namespace milrun::runtime {

void BufferPool::trim_current() {
  if (current_ == nullptr) return;
  auto& lists = current_->free_;
  for (size_t bits = 1; bits < lists.size(); ++bits) {
    for (const Id id : lists[bits]) current_->entries_[id].buffer = {};
    lists[0].insert(lists[0].end(), lists[bits].begin(), lists[bits].end());
    lists[bits].clear();
  }
}

void BufferPool::put_back(Id id) {
  entries_[id].freed_at = ++clock_;
  free_[std::bit_width(entries_[id].buffer.capacity())].push_back(id);
}

BufferPool::Id BufferPool::take(std::size_t least, std::size_t most) {
  std::vector<Id>* best_list = nullptr;
  std::vector<Id>::reverse_iterator best;
  const int last = std::bit_width(most);
  for (int bits = std::bit_width(least); bits <= last; ++bits) {
    std::vector<Id>& list = free_[bits];
    const auto found = std::find_if(list.rbegin(), list.rend(), [&](Id id) {
      const std::size_t capacity = entries_[id].buffer.capacity();
      return capacity >= least && capacity <= most;
    });
    if (found == list.rend() || (best_list != nullptr && entries_[*found].freed_at < entries_[*best].freed_at))
      continue;
    best_list = &list;
    best = found;
  }
  if (best_list == nullptr) return kNone;
  const Id id = *best;
  best_list->erase(std::next(best).base());
  return id;
}

BufferPool::Id BufferPool::acquire(std::size_t bytes) {
  // A long-lived small value must not hold a large buffer that another then has to duplicate.
  constexpr std::size_t kSmall = 1024;
  constexpr std::size_t kLeast = 64;
  Id id = take(std::max(kLeast, bytes), std::max(kSmall, 3 * bytes));
  if (id == kNone) id = take(bytes / 2, bytes);
  if (id == kNone) id = take(0, 0);
  if (id == kNone) {
    id = static_cast<Id>(entries_.size());
    entries_.emplace_back();
  }
  entries_[id].users = 1;
  entries_[id].buffer.reserve(bytes);
  return id;
}

void BufferPool::release_all() {
  for (std::vector<Id>& list : free_) list.clear();
  for (Id id = 0; id < std::ssize(entries_); ++id) {
    entries_[id].users = 0;
    put_back(id);
  }
}

}  // namespace milrun::runtime
