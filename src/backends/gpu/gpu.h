#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "backends/gpu/device.h"

namespace milrun::backends {

/// A range of a device's memory.
struct Allocation {
  /// The first two belong to a Stream. They may move between two runs, so `start` is an offset in them.
  enum class Space : std::uint8_t { kArena, kInbox, kFixed };

  Space space = Space::kFixed;
  std::uint64_t start = 0;
  std::int64_t bytes = 0;
  /// For kFixed, what keeps it alive.
  std::shared_ptr<const void> owner;
};

using AllocationPtr = std::shared_ptr<const Allocation>;

/// A device, and what all the models on it share. Any thread may use it.
class Gpu {
 public:
  explicit Gpu(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  Device& device() const { return *device_; }
  /// False once it is lost, and in a forked child.
  bool is_usable() const;

  /// These three wait for the copy, and cannot be cancelled.
  void copy(const Copy& copy);
  void write(const Memory& memory, std::int64_t offset, std::span<const std::byte> bytes);
  void read(const Memory& memory, std::span<std::byte> bytes);

  /// A copy of the bytes that kernels may only read. A few more bytes after them are readable.
  AllocationPtr upload(std::span<const std::byte> bytes);
  /// The same, for bytes that `owner` keeps alive and unchanged. While one copy of them lasts, no other is made.
  AllocationPtr upload_shared(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner);

 private:
  const Memory& staging();

  std::unique_ptr<Device> device_;

  std::mutex transfer_mutex_;
  std::unique_ptr<Memory> staging_;

  std::mutex upload_mutex_;
  /// Small uploads share this block, since a device has few allocations to give.
  std::weak_ptr<Memory> block_;
  std::int64_t block_used_ = 0;

  std::mutex shared_mutex_;
  std::map<std::pair<const std::byte*, std::size_t>, std::weak_ptr<const Allocation>> shared_;
  std::size_t prune_at_ = 0;
};

}  // namespace milrun::backends
