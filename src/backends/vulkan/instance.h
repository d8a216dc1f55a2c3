// The Vulkan loader, and what it offers.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/device.h"
#include "backends/vulkan/api.h"

namespace milrun::backends::vulkan {

inline constexpr std::string_view kDriverAdvice =
    "For an AMD, Intel or Apple GPU, install mesa-vulkan-drivers, and give this user access to /dev/dri. For NVIDIA, "
    "install its driver with Vulkan support; in a container, also add 'graphics' to NVIDIA_DRIVER_CAPABILITIES, and "
    "install libvulkan1, libegl1 and libxext6";

/// A physical device. If `info.missing` is set, the rest may not be.
struct Adapter {
  DeviceInfo info;
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  VkPhysicalDeviceMemoryProperties memory{};
  std::uint32_t queue_family = 0;
  int subgroup_size = 0;
  std::uint64_t most_allocation_bytes = 0;
  double tick_seconds = 0;
  std::uint32_t timestamp_bits = 0;
  /// Of fp16 matrices with fp32 sums.
  std::optional<MatrixShape> matrix_shape;
  bool has_flexible_matrices = false;
  bool can_keep_fp16_subnormals = false;
};

struct Instance {
  /// Opens the loader on first use, for the life of the process. It throws if there is no device.
  static const Instance& get();

  Api api;
  std::vector<Adapter> adapters;
};

/// Whether an ancestor of this process opened the loader. A driver's threads and locks do not survive a fork, so any
/// call to it could hang.
bool is_forked();
/// Throws if so.
void check_not_forked();

/// "VK_ERROR_DEVICE_LOST" or the like.
std::string name_of(VkResult result);

}  // namespace milrun::backends::vulkan
