#include "backends/vulkan/context.h"

#include <cstdlib>
#include <span>

#include "core/checked.h"

namespace milrun::backends::vulkan {
namespace {

/// A software device has matrix ops only as slower code, so it uses them only if asked.
std::optional<MatrixShape> choose_matrix_shape(const Adapter& adapter) {
  const char* variable = std::getenv("MILRUN_GPU_MATRIX");
  const std::string_view asked = variable != nullptr ? variable : "";
  if (asked.empty()) return adapter.info.kind == DeviceInfo::Kind::kSoftware ? std::nullopt : adapter.matrix_shape;
  if (asked == "0") return std::nullopt;
  if (asked == "1") return adapter.matrix_shape;
  if (asked != "16") fail_input("MILRUN_GPU_MATRIX is '{}'; expected 0, 1 or 16", asked);
  if (!adapter.matrix_shape || !adapter.has_flexible_matrices)
    fail_environment("MILRUN_GPU_MATRIX is 16, and {} lacks {}", adapter.info.id, kFlexibleMatrixExtension);
  return MatrixShape{16, 16, 16};
}

/// The first type that has all the `wanted` properties, or else the first that has the `needed` ones.
std::optional<std::uint32_t> find_memory_type(const Adapter& adapter, std::uint32_t allowed,
                                              VkMemoryPropertyFlags needed, VkMemoryPropertyFlags wanted) {
  for (const VkMemoryPropertyFlags flags : {needed | wanted, needed}) {
    for (std::uint32_t i = 0; i < adapter.memory.memoryTypeCount; ++i) {
      if ((allowed >> i & 1U) != 0 && (adapter.memory.memoryTypes[i].propertyFlags & flags) == flags) return i;
    }
  }
  return std::nullopt;
}

bool is_out_of_memory(VkResult result) {
  return result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY;
}

}  // namespace

Context::Context(const Adapter& adapter) : adapter(adapter), matrix_shape(choose_matrix_shape(adapter)) {
  const VkBool32 uses_matrices = matrix_shape ? VK_TRUE : VK_FALSE;
  std::vector<const char*> extensions;
  FlexibleMatrixFeatures flexible{.has_flexible_dimensions = VK_TRUE};
  MatrixFeatures matrices{.has_matrices = VK_TRUE};
  if (matrix_shape) extensions.push_back(kMatrixExtension);
  if (matrix_shape && matrix_shape != adapter.matrix_shape) {
    extensions.push_back(kFlexibleMatrixExtension);
    matrices.next = &flexible;
  }
  VkPhysicalDeviceVulkan13Features features13{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
                                              .pNext = matrix_shape ? &matrices : nullptr,
                                              .computeFullSubgroups = VK_TRUE};
  VkPhysicalDeviceVulkan12Features features12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                              .pNext = &features13,
                                              .shaderFloat16 = uses_matrices,
                                              .scalarBlockLayout = VK_TRUE,
                                              .timelineSemaphore = VK_TRUE,
                                              .bufferDeviceAddress = VK_TRUE,
                                              .vulkanMemoryModel = uses_matrices,
                                              .vulkanMemoryModelDeviceScope = uses_matrices};
  const VkPhysicalDeviceVulkan11Features features11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                                    .pNext = &features12,
                                                    .storageBuffer16BitAccess = VK_TRUE};
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo settings{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                    .pNext = &features11,
                                    .queueCreateInfoCount = 1,
                                    .pQueueCreateInfos = &queue,
                                    .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
                                    .ppEnabledExtensionNames = extensions.data()};
  check(api.vkCreateDevice(adapter.handle, &settings, nullptr, &device), "be opened");
  api.vkGetDeviceQueue(device, adapter.queue_family, 0, &queue_);
}

Context::~Context() {
  if (!is_forked()) api.vkDestroyDevice(device, nullptr);
}

void Context::check(VkResult result, std::string_view action) const {
  if (result == VK_SUCCESS) return;
  if (result == VK_ERROR_DEVICE_LOST) {
    mark_lost();
    check_usable();
  }
  fail_environment("{}{} ({}) could not {} ({})", is_out_of_memory(result) ? "out of memory: " : "", adapter.info.id,
                   adapter.info.name, action, name_of(result));
}

void Context::check_usable() const {
  check_not_forked();
  if (is_lost_) {
    fail_environment(
        "the device {} ({}) was lost, as after a reset or a fault of its driver, and the states on it with it; open "
        "the model again",
        adapter.info.id, adapter.info.name);
  }
}

void Context::submit(VkCommandBuffer commands, VkSemaphore semaphore, std::uint64_t value) const {
  const VkTimelineSemaphoreSubmitInfo timeline{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                               .signalSemaphoreValueCount = 1,
                                               .pSignalSemaphoreValues = &value};
  const VkSubmitInfo submission{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                .pNext = &timeline,
                                .commandBufferCount = 1,
                                .pCommandBuffers = &commands,
                                .signalSemaphoreCount = 1,
                                .pSignalSemaphores = &semaphore};
  check_usable();
  const std::scoped_lock lock(queue_mutex_);
  check(api.vkQueueSubmit(queue_, 1, &submission, VK_NULL_HANDLE), "take its commands");
}

KernelLayout::KernelLayout(const Context& context)
    : descriptors(context.device, context.api.vkDestroyDescriptorSetLayout),
      pipeline(context.device, context.api.vkDestroyPipelineLayout) {
  const VkDescriptorSetLayoutBinding params{.descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
                                            .descriptorCount = 1,
                                            .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo set{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1, .pBindings = &params};
  context.check(context.api.vkCreateDescriptorSetLayout(context.device, &set, nullptr, &descriptors.handle),
                "be opened");
  const VkPushConstantRange first_group{.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT, .size = sizeof(std::uint32_t)};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .setLayoutCount = 1,
                                          .pSetLayouts = &descriptors.handle,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &first_group};
  context.check(context.api.vkCreatePipelineLayout(context.device, &layout, nullptr, &pipeline.handle), "be opened");
}

VulkanMemory::VulkanMemory(const Context& context, int64_t size, Kind kind)
    : context_(context),
      memory_(context.device, context.api.vkFreeMemory),
      buffer_(context.device, context.api.vkDestroyBuffer) {
  const Api& api = context.api;
  const Adapter& adapter = context.adapter;
  const bool is_staging = kind == Kind::kStaging;
  const std::string action = fmt::format("allocate {} MB", ceil_div(size, 1 << 20));
  if (static_cast<std::uint64_t>(size) > adapter.most_allocation_bytes) {
    fail_environment("out of memory: {} ({}) could not {}, as its limit for one buffer is {} MB", adapter.info.id,
                     adapter.info.name, action, adapter.most_allocation_bytes >> 20U);
  }
  // Only a discrete GPU has memory of its own.
  if (is_staging || adapter.info.kind != DeviceInfo::Kind::kDiscrete) charge_.add(size);
  bytes = size;

  constexpr VkBufferUsageFlags kForCopies = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  constexpr VkBufferUsageFlags kForKernels = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                                             VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  const VkBufferCreateInfo buffer{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                  .size = static_cast<VkDeviceSize>(size),
                                  .usage = is_staging ? kForCopies : kForCopies | kForKernels};
  context.check(api.vkCreateBuffer(context.device, &buffer, nullptr, &buffer_.handle), action);
  VkMemoryRequirements needs{};
  api.vkGetBufferMemoryRequirements(context.device, buffer_.handle, &needs);
  const std::optional<std::uint32_t> type =
      is_staging ? find_memory_type(adapter, needs.memoryTypeBits,
                                    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                                    VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
                 : find_memory_type(adapter, needs.memoryTypeBits, 0, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  context.check(type ? VK_SUCCESS : VK_ERROR_INITIALIZATION_FAILED, action);
  const VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                            .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo allocation{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                        .pNext = is_staging ? nullptr : &addressed,
                                        .allocationSize = needs.size,
                                        .memoryTypeIndex = *type};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  VkResult result = api.vkAllocateMemory(context.device, &allocation, nullptr, &memory);
  if (is_out_of_memory(result)) {
    release_idle_memory();
    result = api.vkAllocateMemory(context.device, &allocation, nullptr, &memory);
  }
  context.check(result, action);
  memory_.handle = memory;
  context.check(api.vkBindBufferMemory(context.device, buffer_.handle, memory, 0), action);
  if (is_staging) {
    context.check(api.vkMapMemory(context.device, memory, 0, VK_WHOLE_SIZE, 0, reinterpret_cast<void**>(&mapped)),
                  action);
  } else {
    const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = buffer_.handle};
    address = api.vkGetBufferDeviceAddress(context.device, &which);
    const int64_t in_use = context.bytes_in_use += size;
    for (int64_t peak = 0; peak < in_use && !context.peak_bytes.compare_exchange_weak(peak, in_use);) {
    }
  }
}

}  // namespace milrun::backends::vulkan
