#if defined(MILRUN_KERNELS_ATTENTION_MASK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_ATTENTION_MASK_INL_H
#undef MILRUN_KERNELS_ATTENTION_MASK_INL_H
#else
#define MILRUN_KERNELS_ATTENTION_MASK_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/attention.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> masked(D d, hn::Vec<D> score, hn::Vec<D> scale, hn::Vec<D> mask, float highest_fill) {
  return hn::IfThenElse(hn::Le(mask, hn::Set(d, highest_fill)), mask, hn::MulAdd(score, scale, mask));
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
