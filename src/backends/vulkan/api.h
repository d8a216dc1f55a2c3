// The part of Vulkan that milrun uses. Nothing links to the loader: its functions are looked up once it is opened.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>

namespace milrun::backends::vulkan {

// clang-format off
#define MILRUN_VULKAN_FUNCTIONS(F) \
  F(vkAllocateCommandBuffers) F(vkAllocateDescriptorSets) F(vkAllocateMemory) F(vkBeginCommandBuffer) \
  F(vkBindBufferMemory) F(vkCmdBindDescriptorSets) F(vkCmdBindPipeline) F(vkCmdCopyBuffer) F(vkCmdDispatch) \
  F(vkCmdPipelineBarrier) F(vkCmdPushConstants) F(vkCmdResetQueryPool) F(vkCmdWriteTimestamp) F(vkCreateBuffer) \
  F(vkCreateCommandPool) F(vkCreateComputePipelines) F(vkCreateDescriptorPool) F(vkCreateDescriptorSetLayout) \
  F(vkCreateDevice) F(vkCreatePipelineLayout) F(vkCreateQueryPool) F(vkCreateSemaphore) F(vkCreateShaderModule) \
  F(vkDestroyBuffer) F(vkDestroyCommandPool) F(vkDestroyDescriptorPool) F(vkDestroyDescriptorSetLayout) \
  F(vkDestroyDevice) F(vkDestroyInstance) F(vkDestroyPipeline) F(vkDestroyPipelineLayout) F(vkDestroyQueryPool) \
  F(vkDestroySemaphore) F(vkDestroyShaderModule) F(vkEndCommandBuffer) F(vkEnumerateDeviceExtensionProperties) \
  F(vkEnumeratePhysicalDevices) F(vkFreeMemory) F(vkGetBufferDeviceAddress) F(vkGetBufferMemoryRequirements) \
  F(vkGetDeviceQueue) F(vkGetPhysicalDeviceFeatures2) F(vkGetPhysicalDeviceMemoryProperties) \
  F(vkGetPhysicalDeviceProperties) F(vkGetPhysicalDeviceProperties2) F(vkGetPhysicalDeviceQueueFamilyProperties) \
  F(vkGetQueryPoolResults) F(vkMapMemory) F(vkQueueSubmit) F(vkUpdateDescriptorSets) F(vkWaitSemaphores)
// clang-format on

// Debian 12's headers predate VK_KHR_cooperative_matrix and VK_NV_cooperative_matrix2. These follow the specification.

inline constexpr const char* kMatrixExtension = "VK_KHR_cooperative_matrix";
inline constexpr const char* kFlexibleMatrixExtension = "VK_NV_cooperative_matrix2";

struct MatrixFeatures {
  std::uint32_t type = 1000506000;
  void* next = nullptr;
  VkBool32 has_matrices = VK_FALSE;
  VkBool32 has_robust_access = VK_FALSE;
};

struct FlexibleMatrixFeatures {
  std::uint32_t type = 1000593000;
  void* next = nullptr;
  VkBool32 has_workgroup_scope = VK_FALSE;
  VkBool32 has_flexible_dimensions = VK_FALSE;
  VkBool32 others[5] = {};
};

struct MatrixProperties {
  static constexpr std::uint32_t kFloat16 = 0;
  static constexpr std::uint32_t kFloat32 = 1;
  static constexpr std::uint32_t kSubgroupScope = 3;

  std::uint32_t type = 1000506001;
  void* next = nullptr;
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::uint32_t depth = 0;
  std::uint32_t a_type = 0;
  std::uint32_t b_type = 0;
  std::uint32_t c_type = 0;
  std::uint32_t result_type = 0;
  VkBool32 saturates = VK_FALSE;
  std::uint32_t scope = 0;
};

struct Api {
#define MILRUN_DECLARE(name) PFN_##name name = nullptr;  // NOLINT(bugprone-macro-parentheses): it is a name
  MILRUN_VULKAN_FUNCTIONS(MILRUN_DECLARE)
#undef MILRUN_DECLARE
  /// Null if the loader or every driver lacks it.
  VkResult (*get_matrix_properties)(VkPhysicalDevice, std::uint32_t*, MatrixProperties*) = nullptr;
};

}  // namespace milrun::backends::vulkan
