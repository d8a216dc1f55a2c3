#include "backends/vulkan/device.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "backends/vulkan/recording.h"
#include "core/error.h"

namespace milrun::backends::vulkan {
namespace {

struct Spirv {
  std::string_view kernel;
  std::span<const std::uint32_t> words;
};

// It defines kSpirv. cmake/Spirv.cmake writes it from the files in spirv/.
#include "spirv.inc"

/// Adds the execution mode DenormPreserve for 16 bits. Without it, NVIDIA's driver flushes small fp16 values to zero.
/// The kernels cannot ask for it themselves, since some devices lack it.
void keep_fp16_subnormals(std::vector<std::uint32_t>& words) {
  constexpr int kHeaderWords = 5;
  constexpr std::uint32_t kOpEntryPoint = 15;
  constexpr std::uint32_t kOpExecutionMode = 16;
  constexpr std::uint32_t kOpCapability = 17;
  constexpr std::uint32_t kMode = 4459;
  constexpr std::uint32_t kCapability = 4464;
  // An instruction's first word has its length in the high half, and its opcode in the low one.
  auto entry = words.begin() + kHeaderWords;
  while ((*entry & 0xFFFFU) != kOpEntryPoint) entry += *entry >> 16U;
  words.insert(entry + (*entry >> 16U), {4U << 16U | kOpExecutionMode, entry[2], kMode, 16});
  words.insert(words.begin() + kHeaderWords, {2U << 16U | kOpCapability, kCapability});
}

class VulkanDevice final : public Device {
 public:
  explicit VulkanDevice(const Adapter& adapter) : context_(adapter), layout_(context_) {}

  const DeviceInfo& info() const override { return context_.adapter.info; }
  int subgroup_size() const override { return context_.adapter.subgroup_size; }
  std::optional<MatrixShape> matrix_shape() const override { return context_.matrix_shape; }
  std::int64_t peak_bytes() const override { return context_.peak_bytes; }
  void check_usable() const override { context_.check_usable(); }

  std::unique_ptr<Memory> allocate(std::int64_t bytes, Memory::Kind kind) override {
    check_usable();
    return std::make_unique<VulkanMemory>(context_, bytes, kind);
  }

  Program compile(const Kernel& kernel) override {
    check_usable();
    std::unique_lock lock(mutex_);
    Compiled& compiled = pipelines_.try_emplace(kernel, context_).first->second;
    lock.unlock();
    // Compiling takes long, so only those that want this very kernel wait for it.
    const std::scoped_lock own_lock(compiled.mutex);
    if (compiled.pipeline.handle == VK_NULL_HANDLE) compiled.pipeline.handle = create_pipeline(kernel);
    return reinterpret_cast<Program>(compiled.pipeline.handle);
  }

  std::unique_ptr<Recording> record(const Commands& commands) override {
    check_usable();
    return record_commands(context_, layout_, commands);
  }

 private:
  struct Compiled {
    explicit Compiled(const Context& context) : pipeline(context.device, context.api.vkDestroyPipeline) {}

    std::mutex mutex;
    Owned<VkPipeline> pipeline;
  };

  VkPipeline create_pipeline(const Kernel& kernel) const {
    const Api& api = context_.api;
    const std::string action = fmt::format("compile the kernel {}", to_string(kernel.name));
    const std::span<const std::uint32_t> stored =
        std::ranges::find(kSpirv, to_string(kernel.name), &Spirv::kernel)->words;
    std::vector<std::uint32_t> words(stored.begin(), stored.end());
    if (context_.adapter.can_keep_fp16_subnormals) keep_fp16_subnormals(words);
    const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                        .codeSize = std::span(words).size_bytes(),
                                        .pCode = words.data()};
    Owned<VkShaderModule> module(context_.device, api.vkDestroyShaderModule);
    context_.check(api.vkCreateShaderModule(context_.device, &code, nullptr, &module.handle), action);

    std::vector<VkSpecializationMapEntry> entries;
    std::vector<std::uint32_t> values;
    for (const auto& [setting, value] : kernel.settings) {
      entries.push_back({.constantID = static_cast<std::uint32_t>(setting),
                         .offset = static_cast<std::uint32_t>(values.size() * sizeof(value)),
                         .size = sizeof(value)});
      values.push_back(value);
    }
    const VkSpecializationInfo settings{.mapEntryCount = static_cast<std::uint32_t>(entries.size()),
                                        .pMapEntries = entries.data(),
                                        .dataSize = values.size() * sizeof(values[0]),
                                        .pData = values.data()};
    const VkComputePipelineCreateInfo description{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  // Before SPIR-V 1.6, this also fixes their size at the device's subgroupSize.
                  .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module.handle,
                  .pName = "main",
                  .pSpecializationInfo = &settings},
        .layout = layout_.pipeline.handle};
    VkPipeline pipeline = VK_NULL_HANDLE;
    context_.check(api.vkCreateComputePipelines(context_.device, VK_NULL_HANDLE, 1, &description, nullptr, &pipeline),
                   action);
    return pipeline;
  }

  Context context_;
  KernelLayout layout_;
  std::mutex mutex_;
  std::map<Kernel, Compiled> pipelines_;
};

}  // namespace

std::unique_ptr<Device> open_device(const Adapter& adapter) { return std::make_unique<VulkanDevice>(adapter); }

}  // namespace milrun::backends::vulkan
