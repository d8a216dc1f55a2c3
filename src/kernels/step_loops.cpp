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

/// Exact for whole numbers, which the product x * ln 2 would not be.
HWY_INLINE Floats exp2(Floats x) {
  const Tag d;
  x = at_most(at_least(x, hn::Set(d, -151.0F)), hn::Set(d, 129.0F));
  const auto n = round_to_even(x);
  const auto half = round_to_even(hn::Mul(n, hn::Set(d, 0.5F)));
  const auto bias = hn::Set(d, math::kRounder + 127);
  const auto first = as_words(hn::ShiftLeft<23>(as_ints(hn::Add(half, bias))));
  const auto second = as_words(hn::ShiftLeft<23>(as_ints(hn::Add(hn::Sub(n, half), bias))));
  const auto fraction = math::exp_factors<0>(d, hn::Mul(hn::Sub(x, n), hn::Set(d, math::kLn2)), 1).product();
  return hn::Mul(hn::Mul(fraction, first), second);
}

template <Opcode kOp>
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
  if constexpr (kOp == kSqrt) return hn::Sqrt(a);
  if constexpr (kOp == kExp) return exp_gradual(d, a);
  if constexpr (kOp == kExp2) return exp2(a);
  if constexpr (kOp == kLog) return log(d, a);
  if constexpr (kOp == kSin) return sin(d, a);
  if constexpr (kOp == kCos) return cos(d, a);
  if constexpr (kOp == kAtan) return atan(d, a);
  if constexpr (kOp == kTanh) return tanh(d, a);
  if constexpr (kOp == kErf) return erf(d, a);
  if constexpr (kOp == kSigmoid) return sigmoid(d, a);
  if constexpr (kOp == kSilu) return silu(d, a);
  if constexpr (kOp == kSoftplus) return softplus(d, a);
  if constexpr (kOp == kGelu) return gelu(d, a);
  if constexpr (kOp == kGeluTanh) return gelu_tanh(d, a);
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

HWY_INLINE Floats load(const TileOperand& operand, int64_t column) {
  return hn::LoadU(Tag(), reinterpret_cast<const float*>(operand.data) + (column & operand.column_mask));
}

template <Opcode kOp>
void vector_loop(const TileOperand& first, const TileOperand& second, const TileOperand& third, int64_t rows,
                 int64_t columns, Word* out) {
  const Tag d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t last = columns - lanes;
  TileOperand a = first;
  TileOperand b = second;
  TileOperand c = third;
  for (; rows > 0; --rows, out += columns, a.data += a.row_step, b.data += b.row_step, c.data += c.row_step) {
    // The second round, if there is one, does a last vector that overlaps the one before it.
    for (int64_t j = 0;; j = last) {
      do {
        float* target = reinterpret_cast<float*>(out) + j;
        if constexpr (arity(kOp) == 1) hn::StoreU(apply<kOp>(load(a, j)), d, target);
        if constexpr (arity(kOp) == 2) hn::StoreU(apply<kOp>(load(a, j), load(b, j)), d, target);
        if constexpr (arity(kOp) == 3) hn::StoreU(apply<kOp>(load(a, j), load(b, j), load(c, j)), d, target);
        j += lanes;
      } while (j <= last);
      if (j == columns) break;
    }
  }
}

template <Opcode kOp>
constexpr StepLoop loop_of() {
  if constexpr (arity(kOp) == 0) {
    return nullptr;
  } else if constexpr (is_scalar_step(kOp)) {
    return &scalar_loop<kOp>;
  } else {
    return &vector_loop<kOp>;
  }
}

template <size_t... kOpcodes>
const StepLoop* table_of(std::index_sequence<kOpcodes...> /*opcodes*/) {
  static constexpr StepLoop kLoops[] = {loop_of<static_cast<Opcode>(kOpcodes)>()...};
  return kLoops;
}

}  // namespace

const StepLoop* loop_table() { return table_of(std::make_index_sequence<static_cast<size_t>(kSelect) + 1>()); }

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(loop_table);

const StepLoop* step_loops() { return HWY_DYNAMIC_DISPATCH(loop_table)(); }

}  // namespace milrun::kernels
#endif
