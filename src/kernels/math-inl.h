// Elementary functions of float vectors, good to a few units in the last place over the whole range. Highway's own are
// wrong for large arguments, inf and NaN. The polynomials are minimax fits.
#if defined(MILRUN_KERNELS_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_MATH_INL_H
#undef MILRUN_KERNELS_MATH_INL_H
#else
#define MILRUN_KERNELS_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

namespace math {

/// x86's min and max give their second operand if either is NaN. Other targets drop the NaN.
inline constexpr bool kSecondOperandWins = HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

inline constexpr bool kFusesMultiplyAdd = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

/// Adding it rounds a small float to an integer, which then stands in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23F;
inline constexpr float kLog2E = 1.44269504F;
inline constexpr float kLn2 = 0.693147181F;
/// The first part of ln 2 has few enough bits that its multiples are exact without a fused multiply-add.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;
inline constexpr float kHalfPi = 1.57079633F;
/// Past these, e^x is 0 and inf.
inline constexpr float kExpFloor = -87.3F;
inline constexpr float kExpCeiling = 89;

/// first + x * (second + x * ...)
template <class D, class... Rest>
HWY_INLINE hn::Vec<D> polynomial(D d, [[maybe_unused]] hn::Vec<D> x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return hn::Set(d, first);
  } else {
    return hn::MulAdd(polynomial(d, x, rest...), x, hn::Set(d, first));
  }
}

/// The number power * e^remainder.
template <class D>
struct Split {
  hn::Vec<D> power;
  hn::Vec<D> remainder;  ///< At most ln 2 / 2 in size.
};

/// e^x * 2^kShift. The power must lie from 2^-127, which comes out as 0, to 2^127. Unless kTight, the remainder may be
/// off by 3e-9 times x, far less than the last bit of x.
template <int kShift, bool kTight = false, class D>
HWY_INLINE Split<D> split_exp(D d, hn::Vec<D> x) {
  const auto rounder = hn::Set(d, kRounder + 127 + kShift);
  const auto biased = hn::MulAdd(x, hn::Set(d, kLog2E), rounder);
  const auto n = hn::Sub(biased, rounder);
  const auto power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), biased)));
  if constexpr (kFusesMultiplyAdd && !kTight) return {power, hn::NegMulAdd(n, hn::Set(d, kLn2), x)};
  return {power, hn::NegMulAdd(n, hn::Set(d, kLn2Low), hn::NegMulAdd(n, hn::Set(d, kLn2High), x))};
}

/// gain * e^remainder
template <class D>
HWY_INLINE hn::Vec<D> series(D d, const Split<D>& split, float gain) {
  return polynomial(d, split.remainder, gain, gain * 0.999999702F, gain * 0.499991447F, gain * 0.166676402F,
                    gain * 0.0418984368F, gain * 0.00829024799F);
}

template <class D>
HWY_INLINE hn::Vec<D> join(D d, const Split<D>& split, float gain) {
  return hn::Mul(split.power, series(d, split, gain));
}

/// log(erfc(z * scale)) / z, for z * scale from 0 to 10, where erfc has underflowed. It is exact where erfc matters.
template <class D>
HWY_INLINE hn::Vec<D> erfc_slope(D d, hn::Vec<D> z, float scale) {
  const float s2 = scale * scale;
  const float s4 = s2 * s2;
  return polynomial(d, z, -1.12837934F * scale, -0.636608303F * s2, -0.102900311F * s2 * scale, 0.0196439568F * s4,
                    -0.000754219538F * s4 * scale, -0.000793326763F * s4 * s2, 0.000198630209F * s4 * s2 * scale,
                    -1.32628911e-05F * s4 * s4);
}

}  // namespace math

/// max(x, limit), but NaN wherever x is.
template <class V>
HWY_INLINE V at_least(V x, V limit) {
  if constexpr (math::kSecondOperandWins) return hn::Max(limit, x);
  return hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

/// min(x, limit), but NaN wherever x is.
template <class V>
HWY_INLINE V at_most(V x, V limit) {
  if constexpr (math::kSecondOperandWins) return hn::Min(limit, x);
  return hn::IfThenElse(hn::Gt(x, limit), limit, x);
}

/// NaN wherever either is.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::Or(at_least(a, b), hn::IfThenElseZero(hn::IsNaN(b), b));
}

template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::Or(at_most(a, b), hn::IfThenElseZero(hn::IsNaN(b), b));
}

/// e^x for x <= 88 or NaN. It is exactly 0 below -87, so it never makes a subnormal, which some CPUs take long over.
template <class D>
HWY_INLINE hn::Vec<D> exp_nonpositive(D d, hn::Vec<D> x) {
  return math::join(d, math::split_exp<-1>(d, at_least(x, hn::Set(d, math::kExpFloor))), 2);
}

/// The same for any x.
template <class D>
HWY_INLINE hn::Vec<D> exp(D d, hn::Vec<D> x) {
  return exp_nonpositive(d, at_most(x, hn::Set(d, math::kExpCeiling)));
}

/// e^x, a little more exact, and down to the smallest subnormal.
template <class D>
HWY_INLINE hn::Vec<D> exp_gradual(D d, hn::Vec<D> x) {
  const auto low = hn::Lt(x, hn::Set(d, -86.0F));
  const auto bounded = at_least(at_most(x, hn::Set(d, math::kExpCeiling)), hn::Set(d, math::kExpFloor));
  const auto result = math::join(d, math::split_exp<-1, true>(d, bounded), 2);
  if (HWY_LIKELY(hn::AllFalse(d, low))) return result;
  const auto is_subnormal = hn::And(low, hn::Gt(x, hn::Set(d, -104.0F)));
  const auto tiny = math::join(d, math::split_exp<32, true>(d, hn::IfThenElseZero(is_subnormal, x)), 0x1p-32F);
  return hn::IfThenElse(is_subnormal, tiny, result);
}

/// e^x - 1 for x <= 0 or NaN, exact near 0.
template <class D>
HWY_INLINE hn::Vec<D> expm1_nonpositive(D d, hn::Vec<D> x) {
  const auto [power, r] = math::split_exp<0>(d, at_least(x, hn::Set(d, -20.0F)));
  const auto series = math::polynomial(d, r, 1, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836658664F, 0.00138825F);
  return hn::MulAdd(hn::Mul(power, r), series, hn::Sub(power, hn::Set(d, 1.0F)));
}

template <class D>
HWY_INLINE hn::Vec<D> log(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> di;
  const auto is_subnormal = hn::Lt(x, hn::Set(d, std::numeric_limits<float>::min()));
  const auto bits = hn::BitCast(di, hn::IfThenElse(is_subnormal, hn::Mul(hn::Abs(x), hn::Set(d, 0x1p23F)), x));
  // x = 2^n * (1 + f), where 1 + f is within a factor of sqrt(2) of 1.
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, 0x3F3504F3)));
  const auto f = hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(exponent))), hn::Set(d, 1.0F));
  const auto n = hn::Sub(hn::ConvertTo(d, exponent), hn::IfThenElseZero(is_subnormal, hn::Set(d, 23.0F)));
  // log(1 + f) = 2 atanh(s) = f - s * (f - tail)
  const auto s = hn::Div(f, hn::Add(f, hn::Set(d, 2.0F)));
  const auto s2 = hn::Mul(s, s);
  const auto gap = hn::NegMulAdd(s2, math::polynomial(d, s2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9), f);
  const auto small = hn::MulAdd(n, hn::Set(d, math::kLn2Low), hn::NegMulAdd(s, gap, f));
  auto result = hn::MulAdd(n, hn::Set(d, math::kLn2High), small);
  result = hn::IfThenElse(hn::Lt(x, hn::Inf(d)), result, x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::NaN(d), result);
}

/// log(1 + x) for x from 0 to 1, or NaN.
template <class D>
HWY_INLINE hn::Vec<D> log1p_unit(D d, hn::Vec<D> x) {
  const auto s = hn::Div(x, hn::Add(x, hn::Set(d, 2.0F)));
  return hn::Mul(s, math::polynomial(d, hn::Mul(s, s), 2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 0.17F));
}

/// x / (1 + e^exponent). With kAsFp16 it is good to 1.1e-4, a fraction of fp16's rounding.
template <bool kAsFp16 = false, class D>
HWY_INLINE hn::Vec<D> gate(D d, hn::Vec<D> x, hn::Vec<D> exponent) {
#if HWY_TARGET == HWY_AVX3
  // These instructions take infinities as they come, and need no division. That saves EfficientNet-B0 5% of its time.
  if constexpr (kAsFp16 && hn::MaxLanes(D()) == 16) {
    constexpr int kFractionAboveFloor = 9;
    const auto power = hn::Mul(exponent, hn::Set(d, math::kLog2E));
    const hn::Vec<D> fraction{_mm512_reduce_ps(power.raw, kFractionAboveFloor)};
    const auto series = math::polynomial(d, fraction, 1, 0.693044848F, 0.241280194F, 0.0522424808F, 0.0134266814F);
    const auto divisor = hn::Add(hn::Vec<D>{_mm512_scalef_ps(series.raw, power.raw)}, hn::Set(d, 1.0F));
    return hn::Mul(x, hn::ApproximateReciprocal(divisor));
  }
#endif
  const auto split =
      math::split_exp<-1>(d, at_least(at_most(exponent, hn::Set(d, math::kExpCeiling)), hn::Set(d, math::kExpFloor)));
  const auto series = kAsFp16
                          ? math::polynomial(d, split.remainder, 2, 2 * 1.0001967F, 2 * 0.504140496F, 2 * 0.16517745F)
                          : math::series(d, split, 2);
  return hn::Div(x, hn::MulAdd(split.power, series, hn::Set(d, 1.0F)));
}

template <bool kAsFp16 = false, class D>
HWY_INLINE hn::Vec<D> sigmoid(D d, hn::Vec<D> x) {
  return gate<kAsFp16>(d, hn::Set(d, 1.0F), hn::Neg(x));
}

template <bool kAsFp16 = false, class D>
HWY_INLINE hn::Vec<D> silu(D d, hn::Vec<D> x) {
  return gate<kAsFp16>(d, x, hn::Neg(x));
}

template <bool kAsFp16 = false, class D>
HWY_INLINE hn::Vec<D> gelu_tanh(D d, hn::Vec<D> x) {
  // (1 + tanh u) / 2 = sigmoid(2u), and the factor is -2 sqrt(2 / pi).
  constexpr float kFactor = -1.59576912F;
  return gate<kAsFp16>(d, x, hn::Mul(x, math::polynomial(d, hn::Mul(x, x), kFactor, kFactor * 0.044715F)));
}

template <bool kAsFp16 = false, class D>
HWY_INLINE hn::Vec<D> gelu(D d, hn::Vec<D> x) {
  if constexpr (kAsFp16) {
    // A rational function for the normal distribution. The result is within 1e-6, but not in proportion to the tail.
    const auto t = hn::Min(hn::Mul(x, x), hn::Set(d, 27.5625F));
    const auto slope = hn::Div(
        math::polynomial(d, t, 0.3989411F, 0.057112854F, 0.0060564084F, 0.000400514342F, 7.3394076e-06F),
        math::polynomial(d, t, 1, 0.309810877F, 0.0418428965F, 0.00318870437F, 0.000145102691F, 6.11210339e-07F));
    return hn::Mul(x, hn::Min(hn::Max(hn::MulAdd(x, slope, hn::Set(d, 0.5F)), hn::Zero(d)), hn::Set(d, 1.0F)));
  }
  // Taking the tail |x| erfc(|x| / sqrt 2) / 2 from relu(x) avoids the cancellation in 1 + erf. It is 0 at the cap.
  const auto z = hn::Min(hn::Abs(x), hn::Set(d, 14.0F));
  const auto exponent = hn::Mul(z, math::erfc_slope(d, z, 0.707106781F));
  const auto split = math::split_exp<-1>(d, hn::Max(exponent, hn::Set(d, math::kExpFloor)));
  return hn::NegMulAdd(hn::Mul(z, split.power), math::series(d, split, 1), at_least(x, hn::Zero(d)));
}

template <class D>
HWY_INLINE hn::Vec<D> tanh(D d, hn::Vec<D> x) {
  const auto t = expm1_nonpositive(d, hn::Mul(hn::Abs(x), hn::Set(d, -2.0F)));
  return hn::CopySign(hn::Div(t, hn::Add(t, hn::Set(d, 2.0F))), x);
}

template <class D>
HWY_INLINE hn::Vec<D> softplus(D d, hn::Vec<D> x) {
  return hn::Add(at_least(x, hn::Zero(d)), log1p_unit(d, exp_nonpositive(d, hn::Neg(hn::Abs(x)))));
}

template <class D>
HWY_INLINE hn::Vec<D> erf(D d, hn::Vec<D> x) {
  const auto z = at_most(hn::Abs(x), hn::Set(d, 10.0F));
  return hn::CopySign(expm1_nonpositive(d, hn::Mul(z, math::erfc_slope(d, z, 1))), x);
}

/// sin(x + kQuarters * pi / 2)
template <int kQuarters, class D>
HWY_INLINE hn::Vec<D> shifted_sin(D d, hn::Vec<D> x) {
  const hn::RebindToUnsigned<D> du;
  const auto rounder = hn::Set(d, math::kRounder + kQuarters);
  const auto biased = hn::MulAdd(x, hn::Set(d, 1 / math::kHalfPi), rounder);
  const auto n = hn::Sub(biased, rounder);
  auto r = x;
  // The parts of pi / 2 have 11 bits each, so their multiples are exact for n below 2^13.
  for (const float part : {0x1.92p0F, 0x1.fb4p-12F, 0x1.444p-24F, 0x1.68c234p-39F}) {
    r = hn::NegMulAdd(n, hn::Set(d, part), r);
  }
  const auto r2 = hn::Mul(r, r);
  const auto sine = hn::Mul(r, math::polynomial(d, r2, 1, -0.166666538F, 0.0083321128F, -0.000195087079F));
  const auto cosine = math::polynomial(d, r2, 1, -0.5F, 0.0416666158F, -0.001388659F, 2.43750455e-05F);
  const auto quadrant = hn::BitCast(du, biased);
  const auto is_odd = hn::RebindMask(d, hn::TestBit(quadrant, hn::Set(du, 1)));
  const auto sign = hn::BitCast(d, hn::ShiftLeft<31>(hn::ShiftRight<1>(quadrant)));
  const auto result = hn::Xor(hn::IfThenElse(is_odd, cosine, sine), sign);
  const auto is_large = hn::Gt(hn::Abs(x), hn::Set(d, 12000.0F));
  if (HWY_LIKELY(hn::AllFalse(d, is_large))) return result;
  float lanes[hn::MaxLanes(D())];
  hn::StoreU(x, d, lanes);
  for (size_t i = 0; i < hn::Lanes(d); ++i) lanes[i] = kQuarters == 0 ? std::sin(lanes[i]) : std::cos(lanes[i]);
  return hn::IfThenElse(is_large, hn::LoadU(d, lanes), result);
}

template <class D>
HWY_INLINE hn::Vec<D> sin(D d, hn::Vec<D> x) {
  return shifted_sin<0>(d, x);
}

template <class D>
HWY_INLINE hn::Vec<D> cos(D d, hn::Vec<D> x) {
  return shifted_sin<1>(d, x);
}

template <class D>
HWY_INLINE hn::Vec<D> atan(D d, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1.0F);
  const auto is_steep = hn::Gt(hn::Abs(x), one);
  const auto t = hn::IfThenElse(is_steep, hn::Div(one, hn::Abs(x)), hn::Abs(x));
  const auto angle =
      hn::Mul(t, math::polynomial(d, hn::Mul(t, t), 1, -0.333331525F, 0.199937731F, -0.142110512F, 0.106659889F,
                                  -0.0755217746F, 0.0432113744F, -0.0163675994F, 0.00292060291F));
  return hn::CopySign(hn::IfThenElse(is_steep, hn::Sub(hn::Set(d, math::kHalfPi), angle), angle), x);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
