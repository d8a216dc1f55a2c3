// Commands become one command buffer, unless they are long. Then they become several, which are submitted in turn, so
// that a call can be cancelled between them and no driver's watchdog takes it for a hang.
#include "backends/vulkan/recording.h"

#include <algorithm>
#include <cmath>

#include "core/stop_check.h"

namespace milrun::backends::vulkan {
namespace {

/// What every device allows in one dispatch.
constexpr std::uint32_t kMostGroups = 65535;

/// The arithmetic of one submission: about a tenth of a second on a slow device of that kind.
double work_per_submission(DeviceInfo::Kind kind) {
  return kind == DeviceInfo::Kind::kDiscrete ? 5e11 : kind == DeviceInfo::Kind::kSoftware ? 1e9 : 5e10;
}

class VulkanRecording final : public Recording {
 public:
  VulkanRecording(const Context& context, const KernelLayout& layout, const Commands& commands)
      : context_(context),
        api_(context.api),
        layout_(layout),
        descriptor_pool_(context.device, api_.vkDestroyDescriptorPool),
        timestamps_(context.device, api_.vkDestroyQueryPool),
        command_pool_(context.device, api_.vkDestroyCommandPool),
        progress_(context.device, api_.vkDestroySemaphore) {
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = context.adapter.queue_family};
    create(api_.vkCreateCommandPool, pool, command_pool_);
    const VkSemaphoreTypeCreateInfo timeline{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                             .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    create(api_.vkCreateSemaphore,
           VkSemaphoreCreateInfo{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &timeline}, progress_);
    if (!commands.launches.empty()) describe_params(*commands.params);
    begin_buffer();
    // Against the runs before this one.
    wait_for_all();
    copy(commands.before);
    if (commands.is_timed && context.adapter.timestamp_bits > 0) start_timing(commands.launches.size());
    for (const Launch& launch : commands.launches) add_launch(launch);
    if (!commands.launches.empty()) wait_for_all();
    copy(commands.after);
    end_buffer();
  }

  void replay(size_t& completed) override {
    const std::uint64_t first = submitted_;
    try {
      for (const Submission& submission : submissions_) {
        // One waits in the queue while another runs, so that the device is never idle.
        if (submitted_ - first >= 2) wait_for(submitted_ - 1, true);
        context_.submit(submission.commands, progress_.handle, submitted_ + 1);
        ++submitted_;
        completed = submission.launches;
      }
      wait_for(submitted_, true);
    } catch (...) {
      wait_for(submitted_, false);
      throw;
    }
  }

  std::vector<double> seconds() const override {
    if (timestamps_.handle == VK_NULL_HANDLE) return {};
    std::vector<std::uint64_t> ticks(2 * launches_);
    check(api_.vkGetQueryPoolResults(context_.device, timestamps_.handle, 0, ticks.size(),
                                     ticks.size() * sizeof(ticks[0]), ticks.data(), sizeof(ticks[0]),
                                     VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    const std::uint64_t valid = ~std::uint64_t{0} >> (64 - context_.adapter.timestamp_bits);
    std::vector<double> seconds;
    for (size_t i = 0; i < ticks.size(); i += 2)
      seconds.push_back(static_cast<double>((ticks[i + 1] - ticks[i]) & valid) * context_.adapter.tick_seconds);
    return seconds;
  }

 private:
  struct Submission {
    VkCommandBuffer commands;
    size_t launches;  ///< Those that have ended with it or before.
  };

  void check(VkResult result) const { context_.check(result, "record its commands"); }

  /// A handle is undefined after a failure, so its owner gets it only after a success.
  template <class Settings, class Handle>
  void create(VkResult (*function)(VkDevice, const Settings*, const VkAllocationCallbacks*, Handle*),
              const Settings& settings, Owned<Handle>& owner) {
    Handle handle = VK_NULL_HANDLE;
    check(function(context_.device, &settings, nullptr, &handle));
    owner.handle = handle;
  }

  void describe_params(const Memory& params) {
    const VkDescriptorPoolSize size{.type = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, .descriptorCount = 1};
    const VkDescriptorPoolCreateInfo pool{
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &size};
    create(api_.vkCreateDescriptorPool, pool, descriptor_pool_);
    const VkDescriptorSetAllocateInfo set{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                          .descriptorPool = descriptor_pool_.handle,
                                          .descriptorSetCount = 1,
                                          .pSetLayouts = &layout_.descriptors.handle};
    check(api_.vkAllocateDescriptorSets(context_.device, &set, &descriptors_));
    const VkDescriptorBufferInfo buffer{.buffer = static_cast<const VulkanMemory&>(params).buffer(),
                                        .range = kMostParamsBytes};
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = descriptors_,
                                     .descriptorCount = 1,
                                     .descriptorType = size.type,
                                     .pBufferInfo = &buffer};
    api_.vkUpdateDescriptorSets(context_.device, 1, &write, 0, nullptr);
  }

  void begin_buffer() {
    const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = command_pool_.handle,
                                          .commandBufferCount = 1};
    check(api_.vkAllocateCommandBuffers(context_.device, &one, &buffer_));
    const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(api_.vkBeginCommandBuffer(buffer_, &begin));
    work_ = 0;
  }

  void end_buffer() {
    check(api_.vkEndCommandBuffer(buffer_));
    submissions_.push_back({.commands = buffer_, .launches = launches_});
  }

  void barrier(VkPipelineStageFlags from, VkAccessFlags written, VkPipelineStageFlags to, VkAccessFlags touched) const {
    const VkMemoryBarrier memory{
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = written, .dstAccessMask = touched};
    api_.vkCmdPipelineBarrier(buffer_, from, to, 0, 1, &memory, 0, nullptr, 0, nullptr);
  }

  void wait_for_launches() const {
    barrier(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
            VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
  }

  /// Between copies, launches and the CPU.
  void wait_for_all() const {
    barrier(VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_WRITE_BIT,
            VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT,
            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT);
  }

  void copy(const std::vector<Copy>& copies) const {
    for (const auto& [from, from_offset, to, to_offset, bytes] : copies) {
      const VkBufferCopy range{static_cast<VkDeviceSize>(from_offset), static_cast<VkDeviceSize>(to_offset),
                               static_cast<VkDeviceSize>(bytes)};
      api_.vkCmdCopyBuffer(buffer_, static_cast<const VulkanMemory*>(from)->buffer(),
                           static_cast<const VulkanMemory*>(to)->buffer(), 1, &range);
    }
    if (!copies.empty()) wait_for_all();
  }

  void start_timing(size_t launches) {
    if (launches == 0) return;
    const VkQueryPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = static_cast<std::uint32_t>(2 * launches)};
    create(api_.vkCreateQueryPool, pool, timestamps_);
    api_.vkCmdResetQueryPool(buffer_, timestamps_.handle, 0, pool.queryCount);
  }

  void add_launch(const Launch& launch) {
    const bool is_timed = timestamps_.handle != VK_NULL_HANDLE;
    if (launch.waits || is_timed) wait_for_launches();
    if (is_timed)
      api_.vkCmdWriteTimestamp(buffer_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_.handle, 2 * launches_);
    const double most_work = work_per_submission(context_.adapter.info.kind);
    const double group_work = std::ldexp(1, launch.group_cost);
    const auto most_groups = static_cast<std::uint32_t>(std::clamp<double>(most_work / group_work, 1, kMostGroups));
    for (std::uint32_t first = 0; first < launch.groups; first += most_groups) {
      const std::uint32_t groups = std::min(most_groups, launch.groups - first);
      if (work_ > 0 && work_ + groups * group_work > most_work) {
        end_buffer();
        begin_buffer();
      }
      work_ += groups * group_work;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      api_.vkCmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, reinterpret_cast<VkPipeline>(launch.program));
      api_.vkCmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, layout_.pipeline.handle, 0, 1,
                                   &descriptors_, 1, &launch.params_offset);
      api_.vkCmdPushConstants(buffer_, layout_.pipeline.handle, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(first), &first);
      api_.vkCmdDispatch(buffer_, groups, 1, 1);
    }
    if (is_timed)
      api_.vkCmdWriteTimestamp(buffer_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_.handle, 2 * launches_ + 1);
    ++launches_;
  }

  /// Without `may_throw`, a wait that fails leaves the device lost, since its work may then never end.
  void wait_for(std::uint64_t submissions, bool may_throw) const {
    constexpr std::uint64_t kNanoseconds = 10'000'000;
    const VkSemaphoreWaitInfo wait{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                   .semaphoreCount = 1,
                                   .pSemaphores = &progress_.handle,
                                   .pValues = &submissions};
    VkResult result = VK_TIMEOUT;
    while (result == VK_TIMEOUT) {
      if (may_throw) StopCheck::poll();
      result = api_.vkWaitSemaphores(context_.device, &wait, kNanoseconds);
    }
    if (result != VK_SUCCESS && !may_throw) return context_.mark_lost();
    context_.check(result, "finish its commands");
  }

  const Context& context_;
  const Api& api_;
  const KernelLayout& layout_;
  Owned<VkDescriptorPool> descriptor_pool_;
  Owned<VkQueryPool> timestamps_;
  Owned<VkCommandPool> command_pool_;
  /// Counts the submissions that have ended.
  Owned<VkSemaphore> progress_;
  VkDescriptorSet descriptors_ = VK_NULL_HANDLE;
  std::vector<Submission> submissions_;
  std::uint64_t submitted_ = 0;

  // While it is being recorded.
  VkCommandBuffer buffer_ = VK_NULL_HANDLE;
  double work_ = 0;
  size_t launches_ = 0;
};

}  // namespace

std::unique_ptr<Recording> record_commands(const Context& context, const KernelLayout& layout,
                                           const Commands& commands) {
  return std::make_unique<VulkanRecording>(context, layout, commands);
}

}  // namespace milrun::backends::vulkan
