#include "kernels/sparse_mask.h"

#include "kernels/targets.h"

// Only the wider instruction sets count bits in one instruction.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse_mask.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

int64_t count_mask_ones(const Constant& mask, int64_t first, int64_t end) {
  const std::byte* bytes = mask.as<Dense>()->bytes.data() + first / 8;
  int64_t ones = 0;
  for (; first + 64 <= end; first += 64, bytes += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes, sizeof word);
    ones += __builtin_popcountll(word);
  }
  return first < end ? ones + __builtin_popcountll(mask_word(mask, first, end)) : ones;
}

int64_t list_mask_ones(const Constant& mask, int64_t first, int64_t count, std::uint16_t* places) {
  int64_t found = 0;
  for (int64_t base = first - first % 64; base < first + count; base += 64) {
    std::uint64_t bits = mask_word(mask, base, first + count);
    if (base < first) bits &= ~std::uint64_t{0} << (first - base);
    std::uint16_t* next = places + found;
    found += __builtin_popcountll(bits);
    // A few places are written whether or not there are so many, since a branch for each would be mispredicted.
    do {
#pragma GCC unroll 4
      for (int i = 0; i < kSparePlaces; ++i, bits &= bits - 1)
        *next++ = static_cast<std::uint16_t>(base - first + std::countr_zero(bits));
    } while (bits != 0);
  }
  return found;
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(count_mask_ones);
HWY_EXPORT(list_mask_ones);

/// `first` is a multiple of 64.
int64_t count_from(const Constant& mask, int64_t first, int64_t end) {
  return HWY_DYNAMIC_DISPATCH(count_mask_ones)(mask, first, end);
}

}  // namespace

int64_t list_ones(const Constant& mask, int64_t first, int64_t count, std::uint16_t* places) {
  return HWY_DYNAMIC_DISPATCH(list_mask_ones)(mask, first, count, places);
}

const MaskCounts& counts_of(const Constant& mask) {
  return mask.derived.get<MaskCounts>([&] {
    const int64_t entries = mask.shape.count() / MaskCounts::kStretch + 1;
    MaskCounts result{{0}, MemoryCharge(entries * sizeof(int64_t))};
    result.before.reserve(entries);
    for (int64_t first = 0; first + MaskCounts::kStretch <= mask.shape.count(); first += MaskCounts::kStretch) {
      result.before.push_back(result.before.back() + count_from(mask, first, first + MaskCounts::kStretch));
    }
    return result;
  });
}

int64_t count_ones(const Constant& mask, int64_t end) {
  const MaskCounts& counts = counts_of(mask);
  return counts.before[end / MaskCounts::kStretch] + count_from(mask, end - end % MaskCounts::kStretch, end);
}

}  // namespace milrun::kernels
#endif
