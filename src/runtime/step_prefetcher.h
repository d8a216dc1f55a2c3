#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/plan.h"

namespace milrun::runtime {

/// Prefetches the descriptions of the steps that come next. A model's weights push those out of the core's caches, and
/// a small step then spends most of its time following pointers to memory, one after another. Without it, a token of
/// SmolLM2-135M takes 9% longer with int4 weights and 5% longer with fp16 ones, on two Zen 5 cores.
class StepPrefetcher {
 public:
  StepPrefetcher() = default;
  /// For the steps of the plan's body, once a call has laid them out. It does nothing if the weights fit the caches.
  StepPrefetcher(const Plan& plan, std::span<const Layout> layouts, const ops::Operand* table);

  /// For the step two places after the one at `position`.
  void prefetch_after(size_t position) const {
    constexpr size_t kAhead = 2;
    if (position + kAhead + 1 >= starts_.size()) return;
    for (size_t i = starts_[position + kAhead]; i < starts_[position + kAhead + 1]; ++i)
      __builtin_prefetch(cache_lines_[i]);
  }

 private:
  void add_step(const Plan& plan, const Step& step, const ops::Operand* table);
  void add(const void* start, size_t bytes);

  std::vector<const std::byte*> cache_lines_;
  std::vector<size_t> starts_;  ///< By step: where its cache lines start.
};

}  // namespace milrun::runtime
