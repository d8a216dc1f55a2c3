#include "kernels/sparse_mask.h"

namespace milrun::kernels {
namespace {

int64_t count_from(const Constant& mask, int64_t first, int64_t end) {
  int64_t ones = 0;
  for (; first < end; first += 64) ones += std::popcount(mask_word(mask, first, end));
  return ones;
}

}  // namespace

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
