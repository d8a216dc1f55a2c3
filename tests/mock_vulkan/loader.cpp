// Stands in for libvulkan.so.1, and passes each call to the real loader, which MOCK_VULKAN_LOADER names. On the way it
// does what a real GPU may do and lavapipe never does: it fails, and it reorders dispatches that no barrier separates.
//
//   MOCK_VULKAN_DISCRETE      The device says that it is a discrete GPU.
//   MOCK_VULKAN_SUBNORMALS    It says that it can keep fp16's subnormal numbers.
//   MOCK_VULKAN_LOST          The device is lost as soon as it is given work.
//   MOCK_VULKAN_REVERSE       The dispatches between two barriers run in reverse.
//   MOCK_VULKAN_NO_BARRIERS   It also drops the barriers between dispatches.
//   MOCK_VULKAN_NO_WORK       No dispatch runs, so a call takes only the CPU's part, and its results mean nothing.
//   MOCK_VULKAN_NO_FEATURES   The device is opened without the features that were asked for.
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace {

struct Function {
  PFN_vkVoidFunction real = nullptr;
  int calls = 0;
  int calls_until_failure = 0;
  int failures_left = 0;
  VkResult failure = VK_SUCCESS;
};

/// It serves one thread.
std::map<std::string, Function, std::less<>> functions;
/// The commands of each dispatch since the last barrier. The last one is still being written.
std::vector<std::vector<std::function<void()>>> held(1);

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

#define REAL(name) reinterpret_cast<PFN_##name>(functions[#name].real)

template <class... Args>
VkResult pass_or_fail(Function& function, Args... args) {
  ++function.calls;
  if (function.calls_until_failure-- > 0 || function.failures_left-- <= 0)
    return reinterpret_cast<VkResult (*)(Args...)>(function.real)(args...);
  return function.failure;
}

void release_held() {
  for (const auto& commands : std::views::reverse(held)) {
    for (const auto& command : commands) command();
  }
  held.assign(1, {});
}

void bind_pipeline(VkCommandBuffer buffer, VkPipelineBindPoint point, VkPipeline pipeline) {
  held.back().emplace_back([=] { REAL(vkCmdBindPipeline)(buffer, point, pipeline); });
}

void bind_set(VkCommandBuffer buffer, VkPipelineBindPoint point, VkPipelineLayout layout, uint32_t first,
              uint32_t /*sets*/, const VkDescriptorSet* sets, uint32_t /*offsets*/, const uint32_t* offsets) {
  held.back().emplace_back([=, set = *sets, offset = *offsets] {
    REAL(vkCmdBindDescriptorSets)(buffer, point, layout, first, 1, &set, 1, &offset);
  });
}

void push_word(VkCommandBuffer buffer, VkPipelineLayout layout, VkShaderStageFlags stages, uint32_t offset,
               uint32_t /*size*/, const void* words) {
  held.back().emplace_back([=, word = *static_cast<const uint32_t*>(words)] {
    REAL(vkCmdPushConstants)(buffer, layout, stages, offset, sizeof(word), &word);
  });
}

void hold_dispatch(VkCommandBuffer buffer, uint32_t x, uint32_t y, uint32_t z) {
  held.back().emplace_back([=] { REAL(vkCmdDispatch)(buffer, x, y, z); });
  held.emplace_back();
}

template <class... Rest>
void barrier(VkCommandBuffer buffer, VkPipelineStageFlags from, Rest... rest) {
  if (from == VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT && is_set("MOCK_VULKAN_NO_BARRIERS")) return;
  release_held();
  REAL(vkCmdPipelineBarrier)(buffer, from, rest...);
}

VkResult end_buffer(VkCommandBuffer buffer) {
  release_held();
  return REAL(vkEndCommandBuffer)(buffer);
}

void describe_as_discrete(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  REAL(vkGetPhysicalDeviceProperties)(device, properties);
  properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

void claim_subnormals(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  REAL(vkGetPhysicalDeviceProperties2)(device, properties);
  for (auto* next = static_cast<VkBaseOutStructure*>(properties->pNext); next != nullptr; next = next->pNext) {
    if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)
      reinterpret_cast<VkPhysicalDeviceVulkan12Properties*>(next)->shaderDenormPreserveFloat16 = VK_TRUE;
  }
}

VkResult create_bare_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* asked,
                            const VkAllocationCallbacks* allocator, VkDevice* device) {
  VkDeviceCreateInfo bare = *asked;
  bare.pNext = nullptr;
  return REAL(vkCreateDevice)(physical, &bare, allocator, device);
}

PFN_vkVoidFunction stand_in_for(std::string_view name) {
#define REPLACE(function, replacement) \
  if (name == #function) return reinterpret_cast<PFN_vkVoidFunction>(static_cast<PFN_##function>(replacement))
#define MAY_FAIL(function) REPLACE(function, [](auto... args) { return pass_or_fail(functions[#function], args...); })
  if (is_set("MOCK_VULKAN_LOST")) REPLACE(vkQueueSubmit, [](auto...) { return VK_ERROR_DEVICE_LOST; });
  MAY_FAIL(vkAllocateMemory);
  MAY_FAIL(vkBeginCommandBuffer);
  MAY_FAIL(vkCreateComputePipelines);
  MAY_FAIL(vkQueueSubmit);
  MAY_FAIL(vkWaitSemaphores);
  if (is_set("MOCK_VULKAN_DISCRETE")) REPLACE(vkGetPhysicalDeviceProperties, describe_as_discrete);
  if (is_set("MOCK_VULKAN_SUBNORMALS")) REPLACE(vkGetPhysicalDeviceProperties2, claim_subnormals);
  if (is_set("MOCK_VULKAN_NO_FEATURES")) REPLACE(vkCreateDevice, create_bare_device);
  if (is_set("MOCK_VULKAN_NO_WORK")) REPLACE(vkCmdDispatch, [](auto...) {});
  if (!is_set("MOCK_VULKAN_REVERSE")) return nullptr;
  REPLACE(vkCmdBindPipeline, bind_pipeline);
  REPLACE(vkCmdBindDescriptorSets, bind_set);
  REPLACE(vkCmdPushConstants, push_word);
  REPLACE(vkCmdDispatch, hold_dispatch);
  REPLACE(vkCmdPipelineBarrier, barrier);
  REPLACE(vkEndCommandBuffer, end_buffer);
  return nullptr;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// NOLINTNEXTLINE(readability-identifier-naming): Vulkan's name
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static void* const loader = dlopen(std::getenv("MOCK_VULKAN_LOADER"), RTLD_NOW | RTLD_LOCAL);
  const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  const PFN_vkVoidFunction real = functions[name].real = find(instance, name);
  const PFN_vkVoidFunction stand_in = stand_in_for(name);
  return stand_in != nullptr ? stand_in : real;
}

/// After `skipped` more calls, the function gives that result `times` times.
void mock_fail(const char* name, int skipped, int times, int result) {
  Function& function = functions[name];
  function.calls_until_failure = skipped;
  function.failures_left = times;
  function.failure = static_cast<VkResult>(result);
}

int mock_calls(const char* name) { return functions[name].calls; }
}
#pragma GCC visibility pop
