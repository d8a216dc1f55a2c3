// Reads the mask of a sparse constant: a dense uint1 constant.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "core/constant.h"
#include "core/memory.h"

namespace milrun::kernels {

/// How many bits of a mask are set before each stretch of it.
struct MaskCounts {
  static constexpr int64_t kStretch = 1024;
  std::vector<int64_t> before;
  MemoryCharge charge;
};

const MaskCounts& counts_of(const Constant& mask);

/// The bits from `first`, a multiple of 64, up to at most `end`.
inline std::uint64_t mask_word(const Constant& mask, int64_t first, int64_t end) {
  const std::byte* bytes = mask.as<Dense>()->bytes.data() + first / 8;
  std::uint64_t word = 0;
  if (end - first >= 64) {
    std::memcpy(&word, bytes, sizeof word);
    return word;
  }
  std::memcpy(&word, bytes, ceil_div(end - first, 8));
  return word & ((std::uint64_t{1} << (end - first)) - 1);
}

/// Calls visit(position) for each one in [first, end).
template <class Visit>
void for_each_one(const Constant& mask, int64_t first, int64_t end, const Visit& visit) {
  for (int64_t base = first - first % 64; base < end; base += 64) {
    std::uint64_t bits = mask_word(mask, base, end);
    if (base < first) bits &= ~std::uint64_t{0} << (first - base);
    for (; bits != 0; bits &= bits - 1) visit(base + std::countr_zero(bits));
  }
}

inline constexpr int64_t kSparePlaces = 4;

/// Writes where the ones are among `count` elements, at most 65536, counting from `first`. Returns their number.
/// `places` must have room for kSparePlaces more.
int64_t list_ones(const Constant& mask, int64_t first, int64_t count, std::uint16_t* places);

/// The ones among the first `end` elements.
int64_t count_ones(const Constant& mask, int64_t end);

}  // namespace milrun::kernels
