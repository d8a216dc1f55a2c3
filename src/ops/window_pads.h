// The pads, or borders, of the ops that slide a window: convolution and pooling.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/call.h"

namespace milrun::ops {

enum class PadType : std::uint8_t { kValid, kCustom, kSame, kSameLower };

inline PadType pad_type_of(const Call& call) {
  return static_cast<PadType>(call.choice("pad_type", {"valid", "custom", "same", "same_lower"}));
}

inline bool is_same(PadType type) { return type == PadType::kSame || type == PadType::kSameLower; }

struct Pads {
  int64_t before;
  int64_t after;
};

/// What `size` elements need around them to hold that many windows. "same" puts an odd one last, "same_lower" first.
inline Pads same_pads(PadType type, int64_t size, int64_t windows, int64_t span, int64_t stride) {
  const int64_t total = std::max<int64_t>(checked_add(checked_mul(windows - 1, stride), span - size), 0);
  const int64_t before = type == PadType::kSame ? total / 2 : total - total / 2;
  return {before, total - before};
}

}  // namespace milrun::ops
