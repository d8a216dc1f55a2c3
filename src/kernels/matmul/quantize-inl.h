// Rounds floats to integers with one multiply-add.
#if defined(MILRUN_KERNELS_MATMUL_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_MATMUL_QUANTIZE_INL_H
#undef MILRUN_KERNELS_MATMUL_QUANTIZE_INL_H
#else
#define MILRUN_KERNELS_MATMUL_QUANTIZE_INL_H
#endif

#include "kernels/fp16-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

/// A sum with 1.5 * 2^23 has the nearest integer in its low bits.
inline constexpr float kRounder = 0x1.8p23F;

/// The low 16 bits of two such sums, in the low and the high half of each lane.
template <class D>
HWY_INLINE hn::Vec<D> join_pairs(D d, hn::Vec<D> low, hn::Vec<D> high) {
  const hn::Repartition<std::uint16_t, D> shorts;
  const auto shifted = hn::ShiftLeft<16>(hn::BitCast(hn::RebindToUnsigned<D>(), high));
  return hn::BitCast(d, hn::OddEven(hn::BitCast(shorts, shifted), hn::BitCast(shorts, low)));
}

/// low * inverse and high * inverse as int16, in the low and the high half of each lane.
template <class D>
HWY_INLINE hn::Vec<D> quantize_pairs(D d, hn::Vec<D> low, hn::Vec<D> high, hn::Vec<D> inverse) {
  const auto rounder = hn::Set(d, kRounder);
  return join_pairs(d, hn::MulAdd(low, inverse, rounder), hn::MulAdd(high, inverse, rounder));
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
