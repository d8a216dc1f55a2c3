#pragma once

#include <memory>

#include "backends/gpu/lowered_step.h"
#include "core/state_buffer.h"

namespace milrun::backends {

/// Kernels index with 32 bits, so a tensor in a device's memory has fewer elements than this.
inline constexpr int64_t kMostElements = int64_t{1} << 30;

/// A state tensor in a device's memory, in its declared type.
class DeviceState final : public StateMirror {
 public:
  /// Whether kernels can read and write a state of that type.
  static bool suits(const TensorType& type);
  /// The state's mirror on that device. If it has none there, it moves there.
  static DeviceState& of(StateBuffer& state, const std::shared_ptr<Gpu>& gpu);

  DeviceState(std::shared_ptr<Gpu> gpu, int64_t bytes);

  void read(std::span<std::byte> bytes) const override;
  void write(std::span<const std::byte> bytes) override;

  const Place& place() const { return place_; }
  /// A call failed, and its writes could not be taken back. Only `write` mends that.
  void mark_damaged() { is_damaged_ = true; }

 private:
  void check_intact() const;

  std::shared_ptr<Gpu> gpu_;
  std::unique_ptr<Memory> memory_;
  Place place_;
  bool is_damaged_ = false;
};

}  // namespace milrun::backends
