#include "backends/gpu/barriers.h"

#include <algorithm>

namespace milrun::backends {
namespace {

/// Past this, a barrier costs less than the search.
constexpr std::size_t kMostInFlight = 256;

bool conflict(const TouchedRange& a, const TouchedRange& b) {
  if (a.space != b.space || a.end <= b.begin || b.end <= a.begin) return false;
  return a.is_written && b.is_written ? a.team == 0 || a.team != b.team : a.is_written || b.is_written;
}

}  // namespace

bool Barriers::must_wait(std::span<const TouchedRange> ranges) {
  const auto meets_earlier = [&](const TouchedRange& range) {
    return std::ranges::any_of(in_flight_, [&](const TouchedRange& earlier) { return conflict(range, earlier); });
  };
  const bool waits = in_flight_.size() > kMostInFlight || std::ranges::any_of(ranges, meets_earlier);
  if (waits) clear();
  in_flight_.insert(in_flight_.end(), ranges.begin(), ranges.end());
  return waits;
}

}  // namespace milrun::backends
