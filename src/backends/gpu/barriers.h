// Places the barriers between launches, from the ranges that each declares. A launch overlaps those before it unless
// one of the two writes what the other touches.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/gpu/gpu.h"

namespace milrun::backends {

struct TouchedRange {
  Allocation::Space space;
  std::uint64_t begin;
  std::uint64_t end;
  bool is_written;
  /// Writes that share a team other than 0 are to different elements, as those of a concatenation are, even if their
  /// ranges interleave.
  std::uint64_t team = 0;
};

class Barriers {
 public:
  /// Notes the next launch, and returns whether it must wait for all before it.
  bool must_wait(std::span<const TouchedRange> ranges);
  /// All launches so far have ended.
  void clear() { in_flight_.clear(); }

 private:
  std::vector<TouchedRange> in_flight_;
};

}  // namespace milrun::backends
