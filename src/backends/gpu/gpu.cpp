#include "backends/gpu/gpu.h"

#include <algorithm>

#include "core/checked.h"
#include "core/stop_check.h"

namespace milrun::backends {
namespace {

constexpr int64_t kStagingBytes = 4 << 20;
constexpr int64_t kBlockBytes = 8 << 20;
/// Kernels read whole words, and the word after that of a packed element.
constexpr int64_t kReadablePad = 16;

}  // namespace

bool Gpu::is_usable() const {
  try {
    device_->check_usable();
    return true;
  } catch (const Error&) {
    return false;
  }
}

const Memory& Gpu::staging() {
  if (!staging_) staging_ = device_->allocate(kStagingBytes, Memory::Kind::kStaging);
  return *staging_;
}

void Gpu::copy(const Copy& copy) {
  // A stop check runs the user's code, which must not happen under a lock.
  const auto never = [] {};
  const StopCheck uninterrupted(never);
  size_t completed = 0;
  device_->record({.before = {copy}})->replay(completed);
}

void Gpu::write(const Memory& memory, int64_t offset, std::span<const std::byte> bytes) {
  device_->check_usable();
  const std::scoped_lock lock(transfer_mutex_);
  for (int64_t done = 0; done < std::ssize(bytes); done += kStagingBytes) {
    const int64_t size = std::min(kStagingBytes, std::ssize(bytes) - done);
    std::copy_n(&bytes[done], size, staging().mapped);
    copy({.from = &staging(), .from_offset = 0, .to = &memory, .to_offset = offset + done, .bytes = size});
  }
}

void Gpu::read(const Memory& memory, std::span<std::byte> bytes) {
  device_->check_usable();
  const std::scoped_lock lock(transfer_mutex_);
  for (int64_t done = 0; done < std::ssize(bytes); done += kStagingBytes) {
    const int64_t size = std::min(kStagingBytes, std::ssize(bytes) - done);
    copy({.from = &memory, .from_offset = done, .to = &staging(), .to_offset = 0, .bytes = size});
    std::copy_n(staging().mapped, size, &bytes[done]);
  }
}

AllocationPtr Gpu::upload(std::span<const std::byte> bytes) {
  device_->check_usable();
  const int64_t size = round_up(std::ssize(bytes) + kReadablePad, kAlignment);
  std::shared_ptr<Memory> memory;
  int64_t offset = 0;
  if (size > kBlockBytes / 8) {
    memory = device_->allocate(size, Memory::Kind::kDevice);
  } else {
    const std::scoped_lock lock(upload_mutex_);
    memory = block_.lock();
    if (!memory || block_used_ + size > kBlockBytes) {
      block_ = memory = device_->allocate(kBlockBytes, Memory::Kind::kDevice);
      block_used_ = 0;
    }
    offset = std::exchange(block_used_, block_used_ + size);
  }
  write(*memory, offset, bytes);
  return std::make_shared<Allocation>(Allocation{.start = memory->address + offset, .bytes = size, .owner = memory});
}

AllocationPtr Gpu::upload_shared(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner) {
  device_->check_usable();
  const std::scoped_lock lock(shared_mutex_);
  if (shared_.size() >= prune_at_) {
    std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
    prune_at_ = 2 * shared_.size() + 64;
  }
  std::weak_ptr<const Allocation>& known = shared_[{bytes.data(), bytes.size()}];
  if (AllocationPtr found = known.lock()) return found;
  // The copy keeps the owner too, so that no other bytes can take that address.
  const auto both = std::make_shared<std::pair<AllocationPtr, std::shared_ptr<const void>>>(upload(bytes), owner);
  const AllocationPtr copy(both, both->first.get());
  known = copy;
  return copy;
}

}  // namespace milrun::backends
