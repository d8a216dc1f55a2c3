#include "kernels/sort.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/thread_pool.h"

namespace milrun::kernels {
namespace {

/// An unsigned number that orders as the element does.
Word rank_of(Word bits, bool is_float) {
  constexpr Word kSign = 0x80000000U;
  constexpr Word kInfinity = 0x7F800000U;
  if (!is_float) return bits ^ kSign;
  const Word magnitude = bits & ~kSign;
  if (magnitude > kInfinity) return ~Word{0};
  return (bits & kSign) != 0 ? kSign - magnitude : kSign + magnitude;
}

void sort_first(uint64_t* keys, int64_t count, int64_t size) {
  // A heap turns most keys away with one comparison, but costs a logarithm for each one that it takes.
  constexpr int64_t kHeapShare = 32;
  if (count * kHeapShare <= size) return std::partial_sort(keys, keys + count, keys + size);
  std::nth_element(keys, keys + count, keys + size);
  std::sort(keys, keys + count);
}

}  // namespace

void sort_along(const Context& context, const TensorRef& x, int axis, int64_t count, bool ascending, Word* values,
                int32_t* indices) {
  if (x.count() == 0) return;
  constexpr int64_t kGrain = 1024;
  const int64_t size = x.shape[axis];
  const int64_t inner = x.shape.count(axis + 1, x.rank());
  const bool is_float = x.is_float();
  const Word flip = ascending ? 0 : ~Word{0};
  parallel_ranges(context.threads, x.count() / size, ceil_div(kGrain, size), [&](int64_t begin, int64_t end) {
    thread_local Buffer scratch;
    auto* keys = scratch.reserve_for<uint64_t>(size);
    for (int64_t slice = begin; slice < end; ++slice) {
      const Word* from = x.words() + slice / inner * size * inner + slice % inner;
      for (int64_t i = 0; i < size; ++i) keys[i] = uint64_t{rank_of(from[i * inner], is_float) ^ flip} << 32U | i;
      sort_first(keys, count, size);
      for (int64_t i = 0, to = slice / inner * count * inner + slice % inner; i < count; ++i, to += inner) {
        const auto index = static_cast<int32_t>(keys[i]);
        if (values != nullptr) values[to] = from[index * inner];
        if (indices != nullptr) indices[to] = index;
      }
    }
  });
}

}  // namespace milrun::kernels
