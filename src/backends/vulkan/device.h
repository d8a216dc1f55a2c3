#pragma once

#include <memory>

#include "backends/vulkan/instance.h"

namespace milrun::backends::vulkan {

/// For an adapter that lacks nothing.
std::unique_ptr<Device> open_device(const Adapter& adapter);

}  // namespace milrun::backends::vulkan
