#include "backends/gpu/device_state.h"

namespace milrun::backends {

bool DeviceState::suits(const TensorType& type) {
  return (type.dtype == DType::kFp16 || type.dtype == DType::kFp32 || type.dtype == DType::kInt32) &&
         type.shape.is_static() && type.shape.count() > 0 && type.shape.count() < kMostElements;
}

DeviceState& DeviceState::of(StateBuffer& state, const std::shared_ptr<Gpu>& gpu) {
  if (auto* known = dynamic_cast<DeviceState*>(state.mirror()); known != nullptr && known->gpu_ == gpu) {
    known->check_intact();
    return *known;
  }
  const auto made = std::make_shared<DeviceState>(gpu, state.size_bytes());
  state.move_to(made);
  return *made;
}

DeviceState::DeviceState(std::shared_ptr<Gpu> gpu, int64_t bytes)
    : gpu_(std::move(gpu)),
      memory_(gpu_->device().allocate(round_up(bytes, kAlignment), Memory::Kind::kDevice)),
      place_{std::make_shared<Allocation>(Allocation{.start = memory_->address, .bytes = memory_->bytes})} {}

void DeviceState::check_intact() const {
  gpu_->device().check_usable();
  if (is_damaged_) {
    fail_environment("{} failed while it restored the state after a failed call; reset the state, or write it anew",
                     gpu_->device().info().id);
  }
}

void DeviceState::read(std::span<std::byte> bytes) const {
  check_intact();
  gpu_->read(*memory_, bytes);
}

void DeviceState::write(std::span<const std::byte> bytes) {
  gpu_->write(*memory_, 0, bytes);
  is_damaged_ = false;
}

}  // namespace milrun::backends
