// Lists whose items take many times the room that they have in a file.
#pragma once

#include <utility>
#include <vector>

#include "core/buffer.h"

namespace milrun::formats {

/// It throws if the list would have to grow past the limit on memory.
template <class T, class Item>
void append_checked(std::vector<T>& list, Item&& item) {
  constexpr size_t kShortList = 1024;
  // While it grows, the old array stands beside one of twice the size.
  if (list.size() == list.capacity() && list.size() >= kShortList) check_allocation(3 * list.size() * sizeof(T));
  list.emplace_back(std::forward<Item>(item));
}

}  // namespace milrun::formats
