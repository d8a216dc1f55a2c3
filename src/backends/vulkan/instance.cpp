#include "backends/vulkan/instance.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "core/error.h"

namespace milrun::backends::vulkan {
namespace {

/// The process that opened the loader, or 0.
std::atomic<pid_t> opener = 0;

/// Calls a function that fills an array, once for the count and once for the elements.
template <class Element, class Fill>
std::vector<Element> enumerated(const Fill& fill) {
  std::uint32_t count = 0;
  fill(&count, static_cast<Element*>(nullptr));
  std::vector<Element> elements(count);
  fill(&count, elements.data());
  elements.resize(count);
  return elements;
}

DeviceInfo::Kind kind_of(VkPhysicalDeviceType type) {
  using enum DeviceInfo::Kind;
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return kDiscrete;
  if (type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) return kIntegrated;
  return type == VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU ? kVirtual : kSoftware;
}

/// Prefers a queue that does not draw, since long work then leaves the display alone.
bool find_queue(const Api& api, Adapter& adapter) {
  const auto families = enumerated<VkQueueFamilyProperties>(
      [&](auto... array) { api.vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle, array...); });
  const auto best = std::ranges::min_element(families, {}, [](const VkQueueFamilyProperties& family) {
    return std::pair((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0, (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) != 0);
  });
  if (best == families.end() || (best->queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return false;
  adapter.queue_family = best - families.begin();
  adapter.timestamp_bits = best->timestampValidBits;
  return true;
}

void find_matrices(const Api& api, Adapter& adapter) {
  const auto extensions = enumerated<VkExtensionProperties>(
      [&](auto... array) { api.vkEnumerateDeviceExtensionProperties(adapter.handle, nullptr, array...); });
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(extensions, [&](const VkExtensionProperties& one) { return one.extensionName == name; });
  };
  if (!has(kMatrixExtension) || api.get_matrix_properties == nullptr) return;
  FlexibleMatrixFeatures flexible;
  MatrixFeatures matrices{.next = has(kFlexibleMatrixExtension) ? &flexible : nullptr};
  VkPhysicalDeviceFeatures2 features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &matrices};
  api.vkGetPhysicalDeviceFeatures2(adapter.handle, &features);
  if (matrices.has_matrices == VK_FALSE) return;
  const auto suits_tiles = [](std::uint32_t size) { return size == 8 || size == 16; };
  int most = 0;
  for (const MatrixProperties& offer :
       enumerated<MatrixProperties>([&](auto... array) { api.get_matrix_properties(adapter.handle, array...); })) {
    const MatrixShape shape{static_cast<int>(offer.rows), static_cast<int>(offer.columns),
                            static_cast<int>(offer.depth)};
    const int volume = shape.rows * shape.columns * shape.depth;
    if (offer.a_type == MatrixProperties::kFloat16 && offer.b_type == MatrixProperties::kFloat16 &&
        offer.c_type == MatrixProperties::kFloat32 && offer.result_type == MatrixProperties::kFloat32 &&
        offer.scope == MatrixProperties::kSubgroupScope && offer.saturates == VK_FALSE && suits_tiles(offer.rows) &&
        suits_tiles(offer.columns) && suits_tiles(offer.depth) && volume > most) {
      most = volume;
      adapter.matrix_shape = shape;
    }
  }
  adapter.info.has_matrix_units = adapter.matrix_shape.has_value();
  adapter.has_flexible_matrices = flexible.has_flexible_dimensions != VK_FALSE;
}

/// Returns what the device lacks, or nothing.
std::string examine(const Api& api, Adapter& adapter) {
  VkPhysicalDeviceVulkan12Properties properties12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties properties11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                                  .pNext = &properties12};
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                         .pNext = &properties11};
  api.vkGetPhysicalDeviceProperties2(adapter.handle, &properties);
  VkPhysicalDeviceVulkan13Features features13{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceVulkan12Features features12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                              .pNext = &features13};
  VkPhysicalDeviceVulkan11Features features11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                              .pNext = &features12};
  VkPhysicalDeviceFeatures2 features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &features11};
  api.vkGetPhysicalDeviceFeatures2(adapter.handle, &features);

  const VkPhysicalDeviceLimits& limits = properties.properties.limits;
  adapter.info.driver = fmt::format("{} {}", properties12.driverName, properties12.driverInfo);
  adapter.subgroup_size = static_cast<int>(properties11.subgroupSize);
  adapter.most_allocation_bytes = properties11.maxMemoryAllocationSize;
  adapter.can_keep_fp16_subnormals =
      properties12.shaderDenormPreserveFloat16 != VK_FALSE &&
      properties12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  adapter.tick_seconds = limits.timestampPeriod * 1e-9;
  const std::pair<bool, std::string_view> needs[] = {
      {find_queue(api, adapter), "a compute queue"},
      {features11.storageBuffer16BitAccess, "storageBuffer16BitAccess"},
      {features12.bufferDeviceAddress, "bufferDeviceAddress"},
      {features12.scalarBlockLayout, "scalarBlockLayout"},
      {features12.timelineSemaphore, "timelineSemaphore"},
      {features13.computeFullSubgroups, "computeFullSubgroups"},
      {properties12.shaderSignedZeroInfNanPreserveFloat32, "shaderSignedZeroInfNanPreserveFloat32"},
      {(properties11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0, "subgroup shuffles"},
      {adapter.subgroup_size >= 4 && adapter.subgroup_size <= 128, "subgroups of 4 to 128 threads"},
      {std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) >= 256,
       "workgroups of 256 threads"},
      {limits.maxComputeSharedMemorySize >= 32768, "32 KB of shared memory"}};
  for (const auto& [is_met, name] : needs) {
    if (!is_met) return std::string(name);
  }
  if (features12.shaderFloat16 != VK_FALSE && features12.vulkanMemoryModel != VK_FALSE &&
      features12.vulkanMemoryModelDeviceScope != VK_FALSE && properties12.shaderRoundingModeRTEFloat16 != VK_FALSE &&
      properties12.shaderSignedZeroInfNanPreserveFloat16 != VK_FALSE && adapter.subgroup_size >= 8 &&
      adapter.subgroup_size <= 64)
    find_matrices(api, adapter);
  return {};
}

Adapter describe_adapter(const Api& api, VkPhysicalDevice handle, size_t index) {
  Adapter adapter{.handle = handle};
  VkPhysicalDeviceProperties properties{};
  api.vkGetPhysicalDeviceProperties(handle, &properties);
  api.vkGetPhysicalDeviceMemoryProperties(handle, &adapter.memory);
  DeviceInfo& info = adapter.info;
  info = {.id = fmt::format("vulkan:{}", index), .name = properties.deviceName, .kind = kind_of(properties.deviceType)};
  for (const VkMemoryHeap& heap : std::span(adapter.memory.memoryHeaps, adapter.memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0)
      info.memory_bytes = std::max(info.memory_bytes, static_cast<std::int64_t>(heap.size));
  }
  info.missing = properties.apiVersion < VK_API_VERSION_1_3 ? "Vulkan 1.3" : examine(api, adapter);
  return adapter;
}

Instance open_instance() {
  void* loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto find =
      loader != nullptr ? reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr")) : nullptr;
  if (find == nullptr) {
    fail_environment(
        "a GPU needs the Vulkan loader, which cannot be opened ({}). On Debian or Ubuntu, install libvulkan1. {}",
        dlerror(), kDriverAdvice);
  }
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "milrun", .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo settings{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                      .pApplicationInfo = &application};
  VkInstance handle = VK_NULL_HANDLE;
  const VkResult result =
      reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(&settings, nullptr, &handle);
  if (result != VK_SUCCESS)
    fail_environment("Vulkan has no driver that works ({}). {}", name_of(result), kDriverAdvice);

  Instance instance;
  Api& api = instance.api;
#define MILRUN_FIND(name)                                       \
  api.name = reinterpret_cast<PFN_##name>(find(handle, #name)); \
  if (api.name == nullptr)                                      \
    fail_environment("the Vulkan loader is too old, as it lacks {}; install a newer libvulkan1", #name);
  MILRUN_VULKAN_FUNCTIONS(MILRUN_FIND)
#undef MILRUN_FIND
  api.get_matrix_properties = reinterpret_cast<decltype(api.get_matrix_properties)>(
      find(handle, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  for (VkPhysicalDevice device :
       enumerated<VkPhysicalDevice>([&](auto... array) { api.vkEnumeratePhysicalDevices(handle, array...); }))
    instance.adapters.push_back(describe_adapter(api, device, instance.adapters.size()));
  if (instance.adapters.empty()) {
    api.vkDestroyInstance(handle, nullptr);
    fail_environment("Vulkan's drivers find no device. {}", kDriverAdvice);
  }
  return instance;
}

}  // namespace

const Instance& Instance::get() {
  check_not_forked();
  opener = getpid();
  try {
    static const Instance& instance = *new Instance(open_instance());
    return instance;
  } catch (const Error&) {
    // No driver is left running, so a child may try for itself.
    opener = 0;
    throw;
  }
}

bool is_forked() {
  const pid_t pid = opener;
  return pid != 0 && pid != getpid();
}

void check_not_forked() {
  if (is_forked()) {
    fail_environment(
        "a GPU cannot be used in a process that was forked after its parent had opened Vulkan. Start the "
        "process anew, as multiprocessing's 'spawn' does, or fork before the first use of a GPU");
  }
}

std::string name_of(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      return "VK_ERROR_OUT_OF_HOST_MEMORY";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return "VK_ERROR_OUT_OF_DEVICE_MEMORY";
    case VK_ERROR_INITIALIZATION_FAILED:
      return "VK_ERROR_INITIALIZATION_FAILED";
    case VK_ERROR_DEVICE_LOST:
      return "VK_ERROR_DEVICE_LOST";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      return "VK_ERROR_INCOMPATIBLE_DRIVER";
    default:
      return fmt::format("VkResult {}", static_cast<int>(result));
  }
}

}  // namespace milrun::backends::vulkan
