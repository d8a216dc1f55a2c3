#pragma once

#include <cstddef>

#include "milrun/export.h"

namespace milrun {

/// Limits the bytes that this process's tensors, states and working buffers take together. Mapped weight files do not
/// count. What would pass the limit throws Error::Kind::kEnvironment. 0 restores the default, which is what the
/// machine, the cgroup and the address-space limit allow.
MILRUN_API void set_max_memory(std::size_t bytes);

/// The limit that is in force.
MILRUN_API std::size_t max_memory();

}  // namespace milrun
