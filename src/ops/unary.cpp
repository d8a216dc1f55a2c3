// The element-wise functions of one tensor, and cast.
#include "ops/elementwise.h"

namespace milrun::ops {
namespace {

using enum Opcode;

constexpr Param kNumberX[] = {{"x", kNumber | kStrided}};
constexpr Param kBoolX[] = {{"x", kBool | kStrided}};
constexpr Param kExpParams[] = {{"x", kFloat | kStrided | kExponent}};
constexpr Param kExp2Params[] = {{"x", kNumber | kStrided | kExponent}};
constexpr Param kSqrtParams[] = {{"x", kFloat | kStrided | kRadicand}};
constexpr Param kInverseParams[] = {{"x", kFloat | kStrided | kDivisor}, {"epsilon", kFloat | kEpsilon, 1e-4}};
constexpr Param kRsqrtParams[] = {{"x", kFloat | kStrided | kDivisor}, {"epsilon", kFloat | kEpsilon, 1e-12}};
constexpr Param kLogParams[] = {{"x", kFloat | kStrided | kLogArgument}, {"epsilon", kFloat | kEpsilon, 1e-45}};
constexpr Param kBounds[] = {{"x", kNumber | kStrided}, {"alpha", kNumber}, {"beta", kNumber}};
constexpr Param kLowerBound[] = {{"x", kNumber | kStrided}, {"alpha", kNumber}};
constexpr Param kCastParams[] = {{"x", kTensor | kStrided}, {"dtype", kString}};

Term abs(const Call& call, Lowering& f) { return f.abs(read_x(call, f)); }

Term logical_not(const Call& call, Lowering& f) { return f.logical_not(read_x(call, f)); }

Term square(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  return f.apply(x.is_float() ? kMul : kMulInt, x, x);
}

Term sign(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  if (x.is_float()) return f.apply(kSign, x);
  const Term low = f.apply(kMaxInt, x, f.integer(-1));
  return f.apply(kMinInt, low, f.integer(1));
}

Term exp2(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  return x.is_float() ? f.apply(kExp2, x) : f.apply(kPowInt, f.integer(2), x);
}

Term tan(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  const Term sine = f.apply(kSin, x);
  return f.apply(kDiv, sine, f.apply(kCos, x));
}

/// asin x = atan(x / sqrt((1 - x)(1 + x))) and acos x = 2 atan(sqrt((1 - x) / (1 + x))) are both exact at the ends.
template <bool kIsSine>
Term arc(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  const Term one = f.number(1);
  const Term below = f.apply(kSub, one, x);
  const Term root = f.apply(kSqrt, f.apply(kIsSine ? kMul : kDiv, below, f.apply(kAdd, one, x)));
  const Term angle = f.apply(kAtan, kIsSine ? f.apply(kDiv, x, root) : root);
  return (kIsSine ? angle : f.apply(kAdd, angle, angle)).as(x.dtype);
}

Term plus_epsilon(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  return f.apply(kAdd, x, f.number(call.number("epsilon")));
}

Term reciprocal(Lowering& f, Term x) { return f.apply(kDiv, f.number(1), x).as(x.dtype); }

Term inverse(const Call& call, Lowering& f) { return reciprocal(f, plus_epsilon(call, f)); }

Term rsqrt(const Call& call, Lowering& f) { return reciprocal(f, f.apply(kSqrt, plus_epsilon(call, f))); }

Term log(const Call& call, Lowering& f) { return f.apply(kLog, plus_epsilon(call, f)); }

/// A bound in the type of `x`.
Term bound(const Call& call, Lowering& f, ParamName param, Term x) {
  return x.is_float() ? f.number(call.number(param)) : f.integer(static_cast<int32_t>(call.integer(param)));
}

Term threshold(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  return f.apply(x.is_float() ? kMax : kMaxInt, x, bound(call, f, "alpha", x));
}

Term clip(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  const Term low = bound(call, f, "alpha", x);
  const Term high = bound(call, f, "beta", x);
  return x.is_float() ? f.apply(kClamp, x, low, high) : f.apply(kMinInt, f.apply(kMaxInt, x, low), high);
}

DType cast_target(const Call& call) {
  using enum DType;
  constexpr DType kTargets[] = {kFp16, kFp32, kInt32, DType::kBool, kInt8, kUint8, kInt16, kUint16, kFp32, kInt32};
  return kTargets[call.choice("dtype",
                              {"fp16", "fp32", "int32", "bool", "int8", "uint8", "int16", "uint16", "fp64", "int64"})];
}

/// Whether every word of one type means the same in the other.
bool keeps_words(DType from, DType to) {
  if (is_float(from) || is_float(to)) return is_float(from) && is_float(to);
  if (from == to || from == DType::kBool || to == DType::kInt32) return true;
  return to != DType::kBool && bits_of(from) < bits_of(to) && (is_signed_integer(to) || !is_signed_integer(from));
}

Term cast(const Call& call, Lowering& f) {
  const DType target = cast_target(call);
  Term x = read_x(call, f);
  if (keeps_words(x.dtype, target)) return x.as(target);
  if (is_float(target)) return f.to_float(x).as(target);
  if (target == DType::kBool)
    return f.logical_not(f.apply(x.is_float() ? kEqual : kEqualInt, x, f.integer(0))).as(target);
  if (x.is_float()) x = f.apply(kToInt, x);
  if (target == DType::kInt32) return x.as(target);
  x = f.apply(kAnd, x, f.integer((1 << bits_of(target)) - 1));
  if (!is_signed_integer(target)) return x.as(target);
  const Term sign_bit = f.integer(1 << (bits_of(target) - 1));
  return f.apply(kSubInt, f.apply(kXor, x, sign_bit), sign_bit).as(target);
}

bool cast_view(const Call& call, Outputs out) {
  const Operand& x = call.tensor("x");
  const DType target = cast_target(call);
  // The runtime rounds a result in place, which must leave the operand as it is.
  const bool rounds =
      target == DType::kFp16 && call.context().arithmetic == kernels::Arithmetic::kRounded && !x.is_widened;
  if (rounds || !keeps_words(x.dtype, target)) return false;
  out[0].data = x.data;
  out[0].strides = x.strides;
  return true;
}

constexpr OpDef cast_op() {
  OpDef def = elementwise<cast>("cast", kCastParams, kCast | kRational);
  def.view = cast_view;
  def.properties.norm = norm_of_view;
  return def;
}

}  // namespace

Family unary_ops() {
  static constexpr OpDef kDefs[] = {
      elementwise<abs>("abs", kNumberX, kSelects),
      elementwise<arc<false>>("acos", kFloatX, kNoTraits),
      elementwise<arc<true>>("asin", kFloatX, kNoTraits),
      elementwise<one_instruction<kAtan>>("atan", kFloatX, kNoTraits),
      elementwise<one_instruction<kAtanh>>("atanh", kFloatX, kNoTraits),
      cast_op(),
      elementwise<one_instruction<kCeil>>("ceil", kFloatX, kSelects | kDecision),
      elementwise<clip>("clip", kBounds, kSelects),
      elementwise<one_instruction<kCos>>("cos", kFloatX, kNoTraits),
      elementwise<one_instruction<kCosh>>("cosh", kFloatX, kNoTraits),
      elementwise<one_instruction<kErf>>("erf", kFloatX, kNoTraits),
      elementwise<one_instruction<kExp>>("exp", kExpParams, kNoTraits),
      elementwise<exp2>("exp2", kExp2Params, kNoTraits),
      elementwise<one_instruction<kFloor>>("floor", kFloatX, kSelects | kDecision),
      elementwise<inverse>("inverse", kInverseParams, kNoTraits),
      elementwise<log>("log", kLogParams, kNoTraits),
      elementwise<logical_not>("logical_not", kBoolX, kNoTraits),
      elementwise<one_instruction<kRound>>("round", kFloatX, kSelects | kDecision),
      elementwise<rsqrt>("rsqrt", kRsqrtParams, kNoTraits),
      elementwise<sign>("sign", kNumberX, kSelects | kDecision),
      elementwise<one_instruction<kSin>>("sin", kFloatX, kNoTraits),
      elementwise<one_instruction<kSinh>>("sinh", kFloatX, kNoTraits),
      elementwise<one_instruction<kSqrt>>("sqrt", kSqrtParams, kNoTraits),
      elementwise<square>("square", kNumberX, kRational),
      elementwise<tan>("tan", kFloatX, kNoTraits),
      elementwise<one_instruction<kTanh>>("tanh", kFloatX, kNoTraits),
      elementwise<threshold>("threshold", kLowerBound, kSelects),
  };
  return kDefs;
}

}  // namespace milrun::ops
