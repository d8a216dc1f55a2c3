// A logical device, and what its memory, its pipelines and its recordings share.
#pragma once

#include <atomic>
#include <mutex>
#include <string_view>

#include "backends/vulkan/instance.h"
#include "core/memory.h"

namespace milrun::backends::vulkan {

/// Owns one object of a device. A forked child leaves it alone, since it is the parent's.
template <class Handle>
class Owned {
 public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned(VkDevice device, Destroy destroy) : device_(device), destroy_(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle != VK_NULL_HANDLE && !is_forked()) destroy_(device_, handle, nullptr);
  }

  Handle handle = VK_NULL_HANDLE;

 private:
  VkDevice device_;
  Destroy destroy_;
};

class Context {
 public:
  explicit Context(const Adapter& adapter);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Throws unless the call succeeded. `action` follows "could not".
  void check(VkResult result, std::string_view action) const;
  void check_usable() const;
  /// From now on, nothing may use the device.
  void mark_lost() const { is_lost_ = true; }
  /// Once the commands have run, `semaphore` has that value.
  void submit(VkCommandBuffer commands, VkSemaphore semaphore, std::uint64_t value) const;

  const Api& api = Instance::get().api;
  const Adapter& adapter;
  /// Set if the kernels are to use the matrix units.
  const std::optional<MatrixShape> matrix_shape;
  VkDevice device = VK_NULL_HANDLE;
  /// Of memory of the kind kDevice.
  mutable std::atomic<std::int64_t> bytes_in_use = 0;
  mutable std::atomic<std::int64_t> peak_bytes = 0;

 private:
  VkQueue queue_ = VK_NULL_HANDLE;
  mutable std::mutex queue_mutex_;
  mutable std::atomic<bool> is_lost_ = false;
};

/// How every kernel takes its parameters, and the number of its first workgroup.
struct KernelLayout {
  explicit KernelLayout(const Context& context);

  Owned<VkDescriptorSetLayout> descriptors;
  Owned<VkPipelineLayout> pipeline;
};

class VulkanMemory final : public Memory {
 public:
  VulkanMemory(const Context& context, std::int64_t size, Kind kind);
  ~VulkanMemory() override { context_.bytes_in_use -= mapped == nullptr ? bytes : 0; }

  VkBuffer buffer() const { return buffer_.handle; }

 private:
  const Context& context_;
  MemoryCharge charge_;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
};

}  // namespace milrun::backends::vulkan
