#include "core/state_buffer.h"

#include <algorithm>

#include "core/buffer.h"

namespace milrun {

StateBuffer::StateBuffer(const TensorType& type) : type_(type) {
  const int64_t bytes = stored_bytes(type.dtype, type.shape.count());
  check_allocation(bytes);
  bytes_.resize(bytes);
  page_is_logged_.resize(ceil_div(bytes, kPageBytes));
}

std::byte* StateBuffer::modify(int64_t first, int64_t count) {
  const int64_t begin = stored_bytes(type_.dtype, first);
  const auto last_page = page_is_logged_.begin() + ceil_div(stored_bytes(type_.dtype, first + count), kPageBytes);
  auto page = page_is_logged_.begin() + begin / static_cast<int64_t>(kPageBytes);
  while ((page = std::find(page, last_page, 0)) != last_page) {
    const auto run_end = std::find(page, last_page, 1);
    const size_t first_page = page - page_is_logged_.begin();
    const size_t start = first_page * kPageBytes;
    const size_t bytes = std::min<size_t>((run_end - page) * kPageBytes, bytes_.size() - start);
    if (const size_t needed = logged_bytes_.size() + bytes; needed > logged_bytes_.capacity()) {
      const size_t ample = std::clamp(2 * logged_bytes_.capacity(), needed, bytes_.size());
      check_allocation(ample);
      logged_bytes_.reserve(ample);
    }
    logged_bytes_.insert(logged_bytes_.end(), bytes_.data() + start, bytes_.data() + start + bytes);
    logged_regions_.push_back({first_page, bytes});
    std::fill(page, run_end, 1);
    page = run_end;
  }
  return bytes_.data() + begin;
}

void StateBuffer::commit() {
  for (const Region& region : logged_regions_) {
    std::fill_n(page_is_logged_.data() + region.first_page, ceil_div(static_cast<int64_t>(region.bytes), kPageBytes),
                0);
  }
  logged_regions_.clear();
  logged_bytes_.clear();
}

void StateBuffer::roll_back() {
  const std::byte* old = logged_bytes_.data();
  for (const Region& region : logged_regions_) {
    std::copy_n(old, region.bytes, bytes_.data() + region.first_page * kPageBytes);
    old += region.bytes;
  }
  commit();
}

}  // namespace milrun
