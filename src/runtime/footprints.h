#pragma once

#include <cstddef>
#include <vector>

#include "runtime/plan.h"

namespace milrun::runtime {

/// The cache lines that say what each step is to do. A call's weights push them out of every cache, and a small step
/// then spends most of its time following pointers to memory, one after another. Fetched early, they come side by side.
class Footprints {
 public:
  /// Starts the next step's list with its own description, its operands and its results.
  void add_step(const Plan& plan, const Step& step, const ops::Operand* table);
  void add(const void* start, size_t bytes);

  /// For a step some way after the one at `position`.
  void fetch_after(size_t position) const {
    constexpr size_t kAhead = 2;
    if (position + kAhead + 1 >= starts_.size()) return;
    for (size_t i = starts_[position + kAhead]; i < starts_[position + kAhead + 1]; ++i) __builtin_prefetch(lines_[i]);
  }

 private:
  std::vector<const std::byte*> lines_;
  std::vector<size_t> starts_;
};

/// Whether it has so many weights that fetching footprints pays.
bool outgrows_caches(const Plan& plan);

}  // namespace milrun::runtime
