// The element-wise functions of two tensors that broadcast, and select.
#include <cmath>
#include <utility>

#include "ops/elementwise.h"

namespace milrun::ops {
namespace {

using enum Opcode;

constexpr Param kNumbers[] = {{"x", kNumber | kStrided}, {"y", kNumber | kStrided}};
constexpr Param kMultiplicands[] = {{"x", kNumber | kStrided | kMayMask}, {"y", kNumber | kStrided | kMayMask}};
constexpr Param kQuotient[] = {{"x", kNumber | kStrided}, {"y", kNumber | kStrided | kDivisor}};
constexpr Param kBools[] = {{"x", kBool | kStrided}, {"y", kBool | kStrided}};
constexpr Param kTensors[] = {{"x", kTensor | kStrided}, {"y", kTensor | kStrided}};
constexpr Param kChoice[] = {
    {"cond", kBool | kStrided | kMayMask}, {"a", kTensor | kStrided}, {"b", kTensor | kStrided}};

/// Two operands, in the type that holds both.
std::pair<Term, Term> read_pair(const Call& call, Lowering& f, ParamName first = "x", ParamName second = "y") {
  const Term a = f.read(call.tensor(first));
  const Term b = f.read(call.tensor(second));
  if (a.dtype == b.dtype) return {a, b};
  if (!a.is_float() && !b.is_float()) return {a.as(DType::kInt32), b.as(DType::kInt32)};
  const DType dtype = !b.is_float() ? a.dtype : !a.is_float() ? b.dtype : DType::kFp32;
  return {f.to_float(a).as(dtype), f.to_float(b).as(dtype)};
}

template <Opcode kOnFloats, Opcode kOnInts = kOnFloats>
Term arithmetic(const Call& call, Lowering& f) {
  const auto [x, y] = read_pair(call, f);
  return f.apply(x.is_float() ? kOnFloats : kOnInts, x, y);
}

Term floor_div(const Call& call, Lowering& f) {
  const auto [x, y] = read_pair(call, f);
  return x.is_float() ? f.apply(kFloor, f.apply(kDiv, x, y)) : f.apply(kFloorDivInt, x, y);
}

Term whole_power(Lowering& f, Term x, int exponent) {
  if (exponent == 1) return x;
  const Term half = whole_power(f, x, exponent / 2);
  const Term square = f.apply(kMul, half, half);
  return exponent % 2 == 0 ? square : f.apply(kMul, square, x);
}

Term pow(const Call& call, Lowering& f) {
  constexpr double kMaxMultiplications = 8;
  const auto [x, y] = read_pair(call, f);
  if (!x.is_float()) return f.apply(kPowInt, x, y);
  const double exponent = is_known_scalar(call.tensor("y")) ? call.number("y") : 0;
  const double size = std::abs(exponent);
  const bool is_whole = size >= 1 && size <= kMaxMultiplications && size == std::floor(size);
  if (!is_whole && size != 0.5) return f.apply(kPow, x, y);
  const auto signed_power = [&](Term term) {
    return exponent < 0 ? f.apply(kDiv, f.number(1), term).as(x.dtype) : term;
  };
  if (is_whole) return whole_power(f, signed_power(x), static_cast<int>(size));
  // Adding 0 turns -0 into 0, whose root has the right sign.
  return signed_power(f.apply(kSqrt, exponent < 0 ? f.apply(kAdd, x, f.number(0)) : x));
}

template <bool kIsEqual>
Term equality(const Call& call, Lowering& f) {
  const Term equal = arithmetic<kEqual, kEqualInt>(call, f).as(DType::kBool);
  return kIsEqual ? equal : f.logical_not(equal);
}

enum class Order : std::uint8_t { kLess, kLessEqual, kGreater, kGreaterEqual };

template <Order kOrder>
Term compare(const Call& call, Lowering& f) {
  auto [x, y] = read_pair(call, f);
  if (kOrder == Order::kGreater || kOrder == Order::kGreaterEqual) std::swap(x, y);
  const bool is_strict = kOrder == Order::kLess || kOrder == Order::kGreater;
  if (x.is_float()) return f.apply(is_strict ? kLess : kLessEqual, x, y).as(DType::kBool);
  return (is_strict ? f.apply(kLessInt, x, y) : f.logical_not(f.apply(kLessInt, y, x))).as(DType::kBool);
}

Term select(const Call& call, Lowering& f) {
  const Term condition = f.read(call.tensor("cond"));
  const auto [a, b] = read_pair(call, f, "a", "b");
  return f.apply(kSelect, condition, a, b).as(a.dtype);
}

}  // namespace

Family binary_ops() {
  static constexpr OpDef kDefs[] = {
      elementwise<arithmetic<kAdd, kAddInt>>("add", kNumbers, kRational),
      elementwise<equality<true>>("equal", kTensors, kDecision | kComparison),
      elementwise<floor_div>("floor_div", kQuotient, kRational | kDecision),
      elementwise<compare<Order::kGreater>>("greater", kNumbers, kDecision | kComparison),
      elementwise<compare<Order::kGreaterEqual>>("greater_equal", kNumbers, kDecision | kComparison),
      elementwise<compare<Order::kLess>>("less", kNumbers, kDecision | kComparison),
      elementwise<compare<Order::kLessEqual>>("less_equal", kNumbers, kDecision | kComparison),
      elementwise<arithmetic<kAnd>>("logical_and", kBools, kNoTraits),
      elementwise<arithmetic<kOr>>("logical_or", kBools, kNoTraits),
      elementwise<arithmetic<kXor>>("logical_xor", kBools, kNoTraits),
      elementwise<arithmetic<kMax, kMaxInt>>("maximum", kNumbers, kSelects),
      elementwise<arithmetic<kMin, kMinInt>>("minimum", kNumbers, kSelects),
      elementwise<arithmetic<kMod, kModInt>>("mod", kQuotient, kRational | kDecision | kPiecewise),
      elementwise<arithmetic<kMul, kMulInt>>("mul", kMultiplicands, kRational),
      elementwise<equality<false>>("not_equal", kTensors, kDecision | kComparison),
      elementwise<pow>("pow", kNumbers, kRational),
      elementwise<arithmetic<kDiv, kDivInt>>("real_div", kQuotient, kRational),
      elementwise<select>("select", kChoice, kSelects),
      elementwise<arithmetic<kSub, kSubInt>>("sub", kNumbers, kRational),
  };
  return kDefs;
}

}  // namespace milrun::ops
