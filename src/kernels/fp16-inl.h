// Loads and stores of fp16 vectors. Below AVX2, Highway 1.0.3's own conversions lose inf and NaN, and truncate.
#if defined(MILRUN_KERNELS_FP16_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_FP16_INL_H
#undef MILRUN_KERNELS_FP16_INL_H
#else
#define MILRUN_KERNELS_FP16_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "core/half.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr bool kConvertsFp16 = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_ARCH_ARM_A64;

template <class D>
HWY_INLINE hn::Vec<D> load_fp16(D d, const std::uint16_t* fp16) {
  if constexpr (kConvertsFp16 && hn::MaxLanes(D()) > 1) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(), reinterpret_cast<const hwy::float16_t*>(fp16)));
  } else {
    const hn::RebindToUnsigned<D> du;
    const auto bits = hn::PromoteTo(du, hn::LoadU(hn::Rebind<std::uint16_t, D>(), fp16));
    const auto sign = hn::ShiftLeft<16>(hn::And(bits, hn::Set(du, 0x8000U)));
    const auto magnitude = hn::ShiftLeft<13>(hn::And(bits, hn::Set(du, 0x7FFFU)));
    const auto scaled = hn::Mul(hn::BitCast(d, magnitude), hn::Set(d, 0x1p112F));
    const auto special = hn::IfThenElseZero(hn::Ge(scaled, hn::Set(d, 65536.0F)), hn::Inf(d));
    return hn::Or(hn::Or(scaled, special), hn::BitCast(d, sign));
  }
}

// For loops that are written once for both types of element.
template <class D>
HWY_INLINE hn::Vec<D> load_floats(D d, const float* from) {
  return hn::LoadU(d, from);
}

template <class D>
HWY_INLINE hn::Vec<D> load_floats(D d, const std::uint16_t* from) {
  return load_fp16(d, from);
}

template <class D>
HWY_INLINE void store_fp16(hn::Vec<D> values, D d, std::uint16_t* fp16) {
  if constexpr (kConvertsFp16 && hn::MaxLanes(D()) > 1) {
    const hn::Rebind<hwy::float16_t, D> dh;
    hn::StoreU(hn::DemoteTo(dh, values), dh, reinterpret_cast<hwy::float16_t*>(fp16));
  } else {
    float lanes[hn::MaxLanes(D())];
    hn::StoreU(values, d, lanes);
    for (size_t i = 0; i < hn::Lanes(d); ++i) fp16[i] = float_to_half(lanes[i]);
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
