#include "kernels/rope.h"

#include "core/thread_pool.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rope.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Each `*_gap` is the distance from the first half of a row to the second.
void rotate_row(const float* x, const float* cos, int64_t cos_gap, const float* sin, int64_t sin_gap, int64_t half,
                float* out) {
  const auto turn = [&](auto d, int64_t i) HWY_ATTR {
    const auto first = hn::LoadU(d, x + i);
    const auto second = hn::LoadU(d, x + half + i);
    hn::StoreU(hn::NegMulAdd(second, hn::LoadU(d, sin + i), hn::Mul(first, hn::LoadU(d, cos + i))), d, out + i);
    hn::StoreU(hn::MulAdd(first, hn::LoadU(d, sin + sin_gap + i), hn::Mul(second, hn::LoadU(d, cos + cos_gap + i))), d,
               out + half + i);
  };
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  for (; i + lanes <= half; i += lanes) turn(d, i);
  for (; i < half; ++i) turn(hn::CappedTag<float, 1>(), i);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(rotate_row);

void rope(const Context& context, const TensorRef& x, const TensorRef& cos, const TensorRef& sin, float* out) {
  const int rank = x.rank() - 2;
  const Shape rows = x.shape.slice(0, rank);
  const int64_t half = x.shape.back();
  const auto kernel = HWY_DYNAMIC_DISPATCH(rotate_row);
  parallel_ranges(context.threads, rows.count(), ceil_div(kStreamGrain, 2 * half), [&](int64_t begin, int64_t end) {
    for (Shape index = unflatten(begin, rows); begin < end; ++begin, next_index(index, rows)) {
      kernel(x.floats() + offset_of(index, x.strides), cos.floats() + offset_of(index, cos.strides), cos.strides[rank],
             sin.floats() + offset_of(index, sin.strides), sin.strides[rank], half, out + begin * 2 * half);
    }
  });
}

}  // namespace milrun::kernels
#endif
