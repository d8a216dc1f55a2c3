#include "core/state_buffer.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "core/buffer.h"

namespace milrun {
namespace {

/// Work is done in strips of this size, which stay in L1 between a copy and the check for inf and NaN.
constexpr size_t kStripBytes = 16 << 10;

template <class Bits>
bool has_full_exponent(std::span<const std::byte> bytes, Bits exponent) {
  const auto* values = reinterpret_cast<const Bits*>(bytes.data());
  Bits found = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Bits); ++i)
    found |= static_cast<Bits>((values[i] & exponent) == exponent);
  return found != 0;
}

/// For at least one byte. All are zeros if the first is, and each equals the next.
bool is_all_zeros(std::span<const std::byte> bytes) {
  return bytes.front() == std::byte{0} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

}  // namespace

StateBuffer::StateBuffer(const TensorType& type) : type_(type) {
  const int64_t bytes = stored_bytes(type.dtype, type.shape.count());
  check_allocation(bytes);
  bytes_.resize(bytes);
  page_is_logged_.resize(ceil_div(bytes, kPageBytes));
}

void StateBuffer::mark_unchecked(size_t first_byte, size_t bytes) {
  if (bytes == 0 || (!unchecked_.empty() && unchecked_.front().second == bytes_.size())) return;
  // A list that has grown long becomes one range over everything, so it is bounded even if `is_finite` is never called.
  if (unchecked_.size() < page_is_logged_.size()) {
    unchecked_.emplace_back(first_byte, bytes);
  } else {
    unchecked_ = {{0, bytes_.size()}};
  }
}

bool StateBuffer::is_finite(size_t first_byte, size_t bytes) const {
  const std::span part(&bytes_[first_byte], bytes);
  if (type_.dtype == DType::kFp16) return !has_full_exponent<std::uint16_t>(part, 0x7C00);
  return type_.dtype != DType::kFp32 || !has_full_exponent<std::uint32_t>(part, 0x7F800000);
}

bool StateBuffer::is_finite() {
  for (; !unchecked_.empty(); unchecked_.pop_back()) {
    // What is found finite is dropped, so that the next search starts near the value that stopped this one.
    for (auto& [first, bytes] = unchecked_.back(); bytes > 0;) {
      const size_t size = std::min(bytes, kStripBytes);
      if (!is_finite(first, size)) return false;
      first += size;
      bytes -= size;
    }
  }
  return true;
}

void StateBuffer::assign(const void* contents) {
  unchecked_.clear();
  for (size_t first = 0; first < bytes_.size(); first += kStripBytes) {
    const size_t size = std::min(bytes_.size() - first, kStripBytes);
    std::copy_n(static_cast<const std::byte*>(contents) + first, size, &bytes_[first]);
    if (!is_finite(first, size)) mark_unchecked(first, size);
  }
  update_mirror();
}

void StateBuffer::reset() {
  std::ranges::fill(bytes_, std::byte{0});
  unchecked_.clear();
  update_mirror();
}

void StateBuffer::update_mirror() {
  is_mirror_newer_ = false;
  try {
    if (mirror_) mirror_->write(bytes_);
  } catch (const Error&) {
    // The new contents are safe here, even if the device is lost.
    mirror_.reset();
  }
}

void StateBuffer::move_to(std::shared_ptr<StateMirror> mirror) {
  leave_device();
  mirror->write(bytes_);
  mirror_ = std::move(mirror);
}

void StateBuffer::fetch() {
  if (!is_mirror_newer_) return;
  mirror_->read(bytes_);
  is_mirror_newer_ = false;
  unchecked_ = {{0, bytes_.size()}};
}

void StateBuffer::leave_device() {
  fetch();
  mirror_.reset();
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
    const std::span old(bytes_.data() + start, bytes);
    // A prompt mostly fills slots that are still zeros. Not copying those saves the first call of the Qwen3-ASR decoder
    // the page faults of a 7 MB log.
    const bool was_zeros = is_all_zeros(old);
    if (const size_t needed = logged_bytes_.size() + bytes; !was_zeros && needed > logged_bytes_.capacity()) {
      const size_t ample = std::clamp(2 * logged_bytes_.capacity(), needed, bytes_.size());
      check_allocation(ample);
      logged_bytes_.reserve(ample);
    }
    if (!was_zeros) logged_bytes_.insert(logged_bytes_.end(), old.begin(), old.end());
    logged_regions_.push_back({first_page, bytes, was_zeros});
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
    std::byte* first = bytes_.data() + region.first_page * kPageBytes;
    if (region.was_zeros) {
      std::fill_n(first, region.bytes, std::byte{0});
    } else {
      std::copy_n(std::exchange(old, old + region.bytes), region.bytes, first);
    }
    mark_unchecked(region.first_page * kPageBytes, region.bytes);
  }
  commit();
}

}  // namespace milrun
