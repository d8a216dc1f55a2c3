// The process's one thread pool.
#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace milrun {

inline constexpr int kMaxThreads = 256;

/// Runs task(0) to task(count - 1) on up to `threads` threads, the caller's among them. Each thread starts on its own
/// contiguous share, so that successive loops over the same data find it in the same core's cache, and then helps the
/// others. The caller runs alone if the pool is busy, as it is in a nested call. The first exception is rethrown.
void parallel_for(int threads, std::int64_t count, FunctionRef<void(std::int64_t)> task);

/// Runs task(begin, end) over pieces of [0, count). Every piece but the last is a multiple of `grain` long, so choose
/// a grain that is worth a few microseconds. The pieces depend on `threads`: do not sum across them.
void parallel_ranges(int threads, std::int64_t count, std::int64_t grain,
                     FunctionRef<void(std::int64_t, std::int64_t)> task);

/// What this thread does while it spins in the pool, if it is set. Each call should take well under a microsecond, and
/// return false if there was nothing to do.
inline thread_local bool (*idle_work)() = nullptr;

/// The CPUs that this process may use, by its affinity mask and its cgroup's quota.
int available_cpus();

}  // namespace milrun
