#include "core/state_buffer.h"

#include <algorithm>
#include <span>

#include "core/buffer.h"

namespace milrun {
namespace {

template <class Bits>
bool has_full_exponent(std::span<const std::byte> bytes, Bits exponent) {
  const auto* values = reinterpret_cast<const Bits*>(bytes.data());
  Bits found = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Bits); ++i)
    found |= static_cast<Bits>((values[i] & exponent) == exponent);
  return found != 0;
}

}  // namespace

StateBuffer::StateBuffer(const TensorType& type) : type_(type) {
  const int64_t bytes = stored_bytes(type.dtype, type.shape.count());
  check_allocation(bytes);
  bytes_.resize(bytes);
  page_is_logged_.resize(ceil_div(bytes, kPageBytes));
  page_is_unchecked_.resize(page_is_logged_.size());
}

void StateBuffer::mark_unchecked(size_t first_byte, size_t bytes) {
  for (size_t page = first_byte / kPageBytes; page * kPageBytes < first_byte + bytes; ++page) {
    if (page_is_unchecked_[page] == 0) unchecked_pages_.push_back(page);
    page_is_unchecked_[page] = 1;
  }
}

bool StateBuffer::is_finite() {
  for (; is_float(type_.dtype) && !unchecked_pages_.empty(); unchecked_pages_.pop_back()) {
    const size_t start = unchecked_pages_.back() * kPageBytes;
    const std::span<const std::byte> page(&bytes_[start], std::min(kPageBytes, bytes_.size() - start));
    if (type_.dtype == DType::kFp16 ? has_full_exponent<std::uint16_t>(page, 0x7C00)
                                    : has_full_exponent<std::uint32_t>(page, 0x7F800000))
      return false;
    page_is_unchecked_[unchecked_pages_.back()] = 0;
  }
  return true;
}

std::byte* StateBuffer::overwrite() {
  mark_unchecked(0, bytes_.size());
  return bytes_.data();
}

std::byte* StateBuffer::modify(int64_t first, int64_t count) {
  const int64_t begin = stored_bytes(type_.dtype, first);
  mark_unchecked(begin, stored_bytes(type_.dtype, count));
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
    mark_unchecked(region.first_page * kPageBytes, region.bytes);
    old += region.bytes;
  }
  commit();
}

}  // namespace milrun
