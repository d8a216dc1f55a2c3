// Finds a device by the name that a user gives.
#pragma once

#include <memory>
#include <string_view>

#include "backends/gpu/gpu.h"

namespace milrun::backends {

/// Null for "cpu", and then no loader is opened. A device stays open for the life of the process, unless it is lost.
std::shared_ptr<Gpu> open_gpu(std::string_view name);

}  // namespace milrun::backends
