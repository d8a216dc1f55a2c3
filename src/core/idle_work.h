#pragma once

namespace milrun {

/// What this thread does while it waits for another in the pool, in steps of well under a microsecond. It returns false
/// if there was nothing to do.
inline thread_local bool (*idle_work)() = nullptr;

}  // namespace milrun
