// One loop for each opcode, which applies it to a tile. Every operand is loaded as floats, and the integer opcodes
// reinterpret the bits.
#include "kernels/elementwise_loops.h"

#include <bit>
#include <cmath>
#include <utility>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise_loops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

// The opcodes that have no vector form. Highway includes this file once for each instruction set, and these are defined
// only the first time.
#ifndef MILRUN_KERNELS_ELEMENTWISE_SCALAR_LOOPS
#define MILRUN_KERNELS_ELEMENTWISE_SCALAR_LOOPS
namespace milrun::kernels {
namespace {

/// The remainder with the sign of the divisor, given the one with the sign of the dividend.
template <class T>
T floored_remainder(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

Word integer_power(int32_t base, int32_t exponent) {
  // A negative power rounds toward zero, which leaves only those of 1 and -1.
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Word result = 1;
  for (Word factor = base, bits = exponent; bits != 0; bits >>= 1U, factor *= factor) {
    if ((bits & 1U) != 0) result *= factor;
  }
  return result;
}

template <Opcode kOp>
Word apply_scalar(Word a, Word b) {
  const auto x = std::bit_cast<float>(a);
  const auto y = std::bit_cast<float>(b);
  if constexpr (kOp == Opcode::kSinh) return std::bit_cast<Word>(std::sinh(x));
  if constexpr (kOp == Opcode::kCosh) return std::bit_cast<Word>(std::cosh(x));
  if constexpr (kOp == Opcode::kAtanh) return std::bit_cast<Word>(std::atanh(x));
  if constexpr (kOp == Opcode::kPow) return std::bit_cast<Word>(std::pow(x, y));
  if constexpr (kOp == Opcode::kMod) return std::bit_cast<Word>(floored_remainder(std::fmod(x, y), y));
  if constexpr (kOp == Opcode::kPowInt) return integer_power(static_cast<int32_t>(a), static_cast<int32_t>(b));
  // In 64 bits, INT_MIN / -1 does not trap.
  const int64_t dividend = static_cast<int32_t>(a);
  const int64_t divisor = static_cast<int32_t>(b);
  if (divisor == 0) return 0;
  if constexpr (kOp == Opcode::kDivInt) return dividend / divisor;
  const int64_t remainder = floored_remainder(dividend % divisor, divisor);
  return kOp == Opcode::kModInt ? remainder : (dividend - remainder) / divisor;
}

template <Opcode kOp>
void scalar_loop(const TileOperand& a, const TileOperand& b, const TileOperand& /*c*/, int64_t rows, int64_t columns,
                 Word* out) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      *out++ = apply_scalar<kOp>(a.data[i * a.row_stride + (j & a.column_mask)],
                                 b.data[i * b.row_stride + (j & b.column_mask)]);
    }
  }
}

}  // namespace
}  // namespace milrun::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using Tag = hn::CappedTag<float, kMinColumns>;
using IntTag = hn::RebindToSigned<Tag>;
using Floats = hn::Vec<Tag>;
using Ints = hn::Vec<IntTag>;
using enum Opcode;

HWY_INLINE Ints as_ints(Floats x) { return hn::BitCast(IntTag(), x); }
HWY_INLINE Floats as_words(Ints x) { return hn::BitCast(Tag(), x); }

template <class Mask>
HWY_INLINE Floats truth(Mask mask) {
  return as_words(hn::IfThenElseZero(hn::RebindMask(IntTag(), mask), hn::Set(IntTag(), 1)));
}

HWY_INLINE Floats to_int(Floats x) {
  const Tag d;
  const auto limit = hn::Set(d, 0x1p31F);
  const auto in_range = hn::IfThenElseZero(hn::Lt(x, limit), at_least(x, hn::Neg(limit)));
  return hn::IfThenElse(hn::Ge(x, limit), as_words(hn::Set(IntTag(), INT32_MAX)),
                        as_words(hn::ConvertTo(IntTag(), in_range)));
}

HWY_INLINE Floats round_to_even(Floats x) {
  const auto unit = hn::Set(Tag(), 0x1p23F);
  const auto size = hn::Abs(x);
  return hn::IfThenElse(hn::Lt(size, unit), hn::CopySign(hn::Sub(hn::Add(size, unit), unit), x), x);
}

/// Adding 2^13 times a value's own power of two pushes out all but 11 of its bits. fp16's subnormals all have the
/// spacing of 2^-14's, so that is the least power.
HWY_INLINE Floats round_to_fp16(Floats x) {
  const Tag d;
  const auto size = hn::Abs(x);
  const auto power = hn::Max(hn::And(size, hn::Inf(d)), hn::Set(d, 0x1p-14F));
  const auto unit = hn::Mul(power, hn::Set(d, 0x1p13F));
  return hn::IfThenElse(hn::Lt(size, hn::Set(d, 65520.0F)), hn::CopySign(hn::Sub(hn::Add(size, unit), unit), x), x);
}

/// Exact for whole numbers, which the product x * ln 2 would not be.
HWY_INLINE Floats exp2(Floats x) {
  const Tag d;
  x = at_most(at_least(x, hn::Set(d, -151.0F)), hn::Set(d, 129.0F));
  const auto n = round_to_even(x);
  const auto half = round_to_even(hn::Mul(n, hn::Set(d, 0.5F)));
  const auto bias = hn::Set(d, math::kRounder + 127);
  const auto first = as_words(hn::ShiftLeft<23>(as_ints(hn::Add(half, bias))));
  const auto second = as_words(hn::ShiftLeft<23>(as_ints(hn::Add(hn::Sub(n, half), bias))));
  const auto fraction = hn::Mul(hn::Sub(x, n), hn::Set(d, math::kLn2));
  return hn::Mul(math::join(d, {first, fraction}, 1), second);
}

template <Opcode kOp, bool kAsFp16>
HWY_INLINE Floats apply(Floats a) {
  const Tag d;
  if constexpr (kOp == kToFloat) return hn::ConvertTo(d, as_ints(a));
  if constexpr (kOp == kToInt) return to_int(a);
  if constexpr (kOp == kSign) {
    return hn::IfThenElse(hn::Gt(hn::Abs(a), hn::Zero(d)), hn::CopySign(hn::Set(d, 1.0F), a), a);
  }
  if constexpr (kOp == kFloor) return hn::Floor(a);
  if constexpr (kOp == kCeil) return hn::Ceil(a);
  if constexpr (kOp == kRound) return round_to_even(a);
  if constexpr (kOp == kRoundToFp16) return round_to_fp16(a);
  if constexpr (kOp == kSqrt) return hn::Sqrt(a);
  if constexpr (kOp == kExp) return exp_gradual(d, a);
  if constexpr (kOp == kExp2) return exp2(a);
  if constexpr (kOp == kLog) return log(d, a);
  if constexpr (kOp == kSin) return sin(d, a);
  if constexpr (kOp == kCos) return cos(d, a);
  if constexpr (kOp == kAtan) return atan(d, a);
  if constexpr (kOp == kTanh) return tanh(d, a);
  if constexpr (kOp == kErf) return erf(d, a);
  if constexpr (kOp == kSigmoid) return sigmoid<kAsFp16>(d, a);
  if constexpr (kOp == kSilu) return silu<kAsFp16>(d, a);
  if constexpr (kOp == kGelu) return gelu<kAsFp16>(d, a);
  if constexpr (kOp == kGeluTanh) return gelu_tanh<kAsFp16>(d, a);
  if constexpr (kOp == kSoftplus) return softplus(d, a);
  return a;
}

template <Opcode kOp>
HWY_INLINE Floats apply(Floats a, Floats b) {
  const Tag d;
  if constexpr (kOp == kSub) return hn::Sub(a, b);
  if constexpr (kOp == kMul) return hn::Mul(a, b);
  if constexpr (kOp == kDiv) return hn::Div(a, b);
  if constexpr (kOp == kMin) return minimum(a, b);
  if constexpr (kOp == kMax) return maximum(a, b);
  if constexpr (kOp == kLess) return truth(hn::Lt(a, b));
  if constexpr (kOp == kLessEqual) return truth(hn::Le(a, b));
  if constexpr (kOp == kEqual) return truth(hn::Eq(a, b));
  if constexpr (kOp == kLeakyRelu) return hn::IfThenElse(hn::Lt(a, hn::Zero(d)), hn::Mul(a, b), a);
  if constexpr (kOp == kElu) {
    return hn::IfThenElse(hn::Lt(a, hn::Zero(d)), hn::Mul(expm1_nonpositive(d, hn::Neg(hn::Abs(a))), b), a);
  }
  if constexpr (kOp == kAnd) return hn::And(a, b);
  if constexpr (kOp == kOr) return hn::Or(a, b);
  if constexpr (kOp == kXor) return hn::Xor(a, b);
  if constexpr (kOp == kAddInt) return as_words(hn::Add(as_ints(a), as_ints(b)));
  if constexpr (kOp == kSubInt) return as_words(hn::Sub(as_ints(a), as_ints(b)));
  if constexpr (kOp == kMulInt) {
    const hn::RebindToUnsigned<Tag> du;
    return hn::BitCast(d, hn::Mul(hn::BitCast(du, a), hn::BitCast(du, b)));
  }
  if constexpr (kOp == kMinInt) return as_words(hn::Min(as_ints(a), as_ints(b)));
  if constexpr (kOp == kMaxInt) return as_words(hn::Max(as_ints(a), as_ints(b)));
  if constexpr (kOp == kLessInt) return truth(hn::Lt(as_ints(a), as_ints(b)));
  if constexpr (kOp == kEqualInt) return truth(hn::Eq(as_ints(a), as_ints(b)));
  return hn::Add(a, b);
}

template <Opcode kOp>
HWY_INLINE Floats apply(Floats a, Floats b, Floats c) {
  if constexpr (kOp == kClamp) return at_most(at_least(a, b), c);
  if constexpr (kOp == kSelect) {
    return hn::IfThenElse(hn::RebindMask(Tag(), hn::Eq(as_ints(a), hn::Zero(IntTag()))), c, b);
  }
  return hn::MulAdd(a, b, c);
}

constexpr int64_t kLanes = hn::MaxLanes(Tag());
/// The elements in one iteration of a loop. Cheap opcodes take two vectors, so that the loop costs half as much.
template <Opcode kOp>
constexpr int64_t kUnrolled = HWY_MIN(cost(kOp) == 1 ? 2 * kLanes : kLanes, kMinColumns);

HWY_INLINE Floats load(const Word* words) { return hn::LoadU(Tag(), reinterpret_cast<const float*>(words)); }

template <Opcode kOp, bool kAsFp16>
HWY_INLINE void apply_unrolled(const Word* a, [[maybe_unused]] const Word* b, [[maybe_unused]] const Word* c,
                               Word* out) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < kUnrolled<kOp>; i += kLanes) {
    float* target = reinterpret_cast<float*>(out) + i;
    if constexpr (arity(kOp) == 1) hn::StoreU(apply<kOp, kAsFp16>(load(a + i)), Tag(), target);
    if constexpr (arity(kOp) == 2) hn::StoreU(apply<kOp>(load(a + i), load(b + i)), Tag(), target);
    if constexpr (arity(kOp) == 3) hn::StoreU(apply<kOp>(load(a + i), load(b + i), load(c + i)), Tag(), target);
  }
}

template <Opcode kOp, bool kAsFp16>
void vector_loop(const TileOperand& first, const TileOperand& second, const TileOperand& third, int64_t rows,
                 int64_t columns, Word* out) {
  const int64_t last = columns - kUnrolled<kOp>;
  TileOperand a = first;
  TileOperand b = second;
  TileOperand c = third;
  for (; rows > 0; --rows, out += columns, a.data += a.row_stride, b.data += b.row_stride, c.data += c.row_stride) {
    // If `columns` is no multiple of kUnrolled, a second pass does one last iteration, which overlaps the one before.
    for (int64_t j = 0;; j = last) {
      do {
        apply_unrolled<kOp, kAsFp16>(a.data + (j & a.column_mask), b.data + (j & b.column_mask),
                                     c.data + (j & c.column_mask), out + j);
        j += kUnrolled<kOp>;
      } while (j <= last);
      if (j == columns) break;
    }
  }
}

template <Opcode kOp, bool kAsFp16>
constexpr OpcodeLoop loop_of() {
  if constexpr (arity(kOp) == 0) {
    return nullptr;
  } else if constexpr (is_scalar_opcode(kOp)) {
    return &scalar_loop<kOp>;
  } else {
    return &vector_loop < kOp, kAsFp16 && has_fp16_form(kOp) > ;
  }
}

template <bool kAsFp16, size_t... kOpcodes>
const OpcodeLoop* table_of(std::index_sequence<kOpcodes...> /*opcodes*/) {
  static constexpr OpcodeLoop kLoops[] = {loop_of<static_cast<Opcode>(kOpcodes), kAsFp16>()...};
  return kLoops;
}

}  // namespace

const OpcodeLoop* loop_table(bool as_fp16) {
  constexpr std::make_index_sequence<static_cast<size_t>(kSelect) + 1> kOpcodes;
  return as_fp16 ? table_of<true>(kOpcodes) : table_of<false>(kOpcodes);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(loop_table);

const OpcodeLoop* opcode_loops(Arithmetic arithmetic) {
  return HWY_DYNAMIC_DISPATCH(loop_table)(may_quantize(arithmetic));
}

}  // namespace milrun::kernels
#endif
