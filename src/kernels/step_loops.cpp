#include "kernels/step_loops.h"

#include <utility>

#include "kernels/scalar_steps.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/step_loops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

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

/// Adding 2^13 times a value's own power of two pushes out all but 11 of its bits. Subnormals have a fixed step.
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
/// The elements of one turn of a loop. Cheap steps take two vectors, which halves the loop's overhead.
template <Opcode kOp>
constexpr int64_t kTurn = HWY_MIN(cost(kOp) == 1 ? 2 * kLanes : kLanes, kMinColumns);

HWY_INLINE Floats load(const Word* words) { return hn::LoadU(Tag(), reinterpret_cast<const float*>(words)); }

template <Opcode kOp, bool kAsFp16>
HWY_INLINE void turn(const Word* a, [[maybe_unused]] const Word* b, [[maybe_unused]] const Word* c, Word* out) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < kTurn<kOp>; i += kLanes) {
    float* target = reinterpret_cast<float*>(out) + i;
    if constexpr (arity(kOp) == 1) hn::StoreU(apply<kOp, kAsFp16>(load(a + i)), Tag(), target);
    if constexpr (arity(kOp) == 2) hn::StoreU(apply<kOp>(load(a + i), load(b + i)), Tag(), target);
    if constexpr (arity(kOp) == 3) hn::StoreU(apply<kOp>(load(a + i), load(b + i), load(c + i)), Tag(), target);
  }
}

template <Opcode kOp, bool kAsFp16>
void vector_loop(const TileOperand& first, const TileOperand& second, const TileOperand& third, int64_t rows,
                 int64_t columns, Word* out) {
  const int64_t last = columns - kTurn<kOp>;
  TileOperand a = first;
  TileOperand b = second;
  TileOperand c = third;
  for (; rows > 0; --rows, out += columns, a.data += a.row_step, b.data += b.row_step, c.data += c.row_step) {
    // The second round, if there is one, does a last turn that overlaps the one before it.
    for (int64_t j = 0;; j = last) {
      do {
        turn<kOp, kAsFp16>(a.data + (j & a.column_mask), b.data + (j & b.column_mask), c.data + (j & c.column_mask),
                           out + j);
        j += kTurn<kOp>;
      } while (j <= last);
      if (j == columns) break;
    }
  }
}

template <Opcode kOp, bool kAsFp16>
constexpr StepLoop loop_of() {
  if constexpr (arity(kOp) == 0) {
    return nullptr;
  } else if constexpr (is_scalar_opcode(kOp)) {
    return &scalar_loop<kOp>;
  } else {
    return &vector_loop < kOp, kAsFp16 && has_fp16_form(kOp) > ;
  }
}

template <bool kAsFp16, size_t... kOpcodes>
const StepLoop* table_of(std::index_sequence<kOpcodes...> /*opcodes*/) {
  static constexpr StepLoop kLoops[] = {loop_of<static_cast<Opcode>(kOpcodes), kAsFp16>()...};
  return kLoops;
}

}  // namespace

const StepLoop* loop_table(bool as_fp16) {
  constexpr std::make_index_sequence<static_cast<size_t>(kSelect) + 1> kOpcodes;
  return as_fp16 ? table_of<true>(kOpcodes) : table_of<false>(kOpcodes);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(loop_table);

const StepLoop* step_loops(Arithmetic arithmetic) { return HWY_DYNAMIC_DISPATCH(loop_table)(may_quantize(arithmetic)); }

}  // namespace milrun::kernels
#endif
