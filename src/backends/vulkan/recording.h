#pragma once

#include <memory>

#include "backends/vulkan/context.h"

namespace milrun::backends::vulkan {

/// Each Program of the commands is a VkPipeline with that layout.
std::unique_ptr<Recording> record_commands(const Context& context, const KernelLayout& layout,
                                           const Commands& commands);

}  // namespace milrun::backends::vulkan
