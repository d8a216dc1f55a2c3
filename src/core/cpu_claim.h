#pragma once

#include <algorithm>
#include <atomic>

namespace milrun {

/// Held by each of several threads that call models side by side. A parallel loop leaves a CPU to each other holder,
/// so a lone call spreads over all of them, and a crowd of calls takes one each with no pool spinning in between.
class CpuClaim {
 public:
  CpuClaim() { count_.fetch_add(1, std::memory_order_relaxed); }
  CpuClaim(const CpuClaim&) = delete;
  CpuClaim& operator=(const CpuClaim&) = delete;
  ~CpuClaim() { count_.fetch_sub(1, std::memory_order_relaxed); }

  /// How many there are beside the caller's.
  static int others() { return std::max(count_.load(std::memory_order_relaxed) - 1, 0); }

 private:
  static inline std::atomic<int> count_ = 0;
};

}  // namespace milrun
