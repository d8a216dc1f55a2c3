#include "backends/gpu/arena.h"

#include <iterator>
#include <utility>

namespace milrun::backends {

std::int64_t Arena::take(std::int64_t bytes) {
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best == gaps_.end()) return std::exchange(top_, top_ + bytes);
  const auto [offset, size] = *best;
  gaps_.erase(best);
  if (size > bytes) gaps_.emplace(offset + bytes, size - bytes);
  return offset;
}

void Arena::give_back(std::int64_t offset, std::int64_t bytes) {
  auto next = gaps_.lower_bound(offset);
  if (next != gaps_.end() && next->first == offset + bytes) {
    bytes += next->second;
    next = gaps_.erase(next);
  }
  if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
    offset = std::prev(next)->first;
    bytes += std::prev(next)->second;
    gaps_.erase(std::prev(next));
  }
  if (offset + bytes == top_) {
    top_ = offset;
  } else {
    gaps_.emplace(offset, bytes);
  }
}

}  // namespace milrun::backends
