// The activation functions that work element by element.
#include "ops/elementwise.h"

namespace milrun::ops {
namespace {

using enum Opcode;

constexpr Param kAlpha[] = {{"x", kFloat | kStrided}, {"alpha", kFloat}};
constexpr Param kAlphaBeta[] = {{"x", kFloat | kStrided}, {"alpha", kFloat}, {"beta", kFloat}};
constexpr Param kChannelAlpha[] = {{"x", kFloat | kStrided}, {"alpha", kFloat | kData}};
constexpr Param kChannelAlphaBeta[] = {{"x", kFloat | kStrided}, {"alpha", kFloat | kData}, {"beta", kFloat | kData}};
constexpr Param kGeluParams[] = {{"x", kFloat | kStrided}, {"mode", kString | kOptional}};

Term scalar(const Call& call, Lowering& f, ParamName param) { return f.number(call.number(param)); }

Term per_channel(const Call& call, Lowering& f, ParamName param) {
  const Operand& x = call.tensor("x");
  return read_along(call, f, param, x, normalize_axis(1, x.rank()));
}

Term clamp(Lowering& f, Term x, double high) {
  const Term zero = f.number(0);
  return f.apply(kClamp, x, zero, f.number(high));
}

Term relu(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  return f.apply(kMax, x, f.number(0));
}

Term relu6(const Call& call, Lowering& f) { return clamp(f, read_x(call, f), 6); }

template <Opcode kOpcode>
Term with_alpha(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  return f.apply(kOpcode, x, scalar(call, f, "alpha"));
}

Term prelu(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  return f.apply(kLeakyRelu, x, per_channel(call, f, "alpha"));
}

Term clamped_relu(const Call& call, Lowering& f) {
  const Term leaky = with_alpha<kLeakyRelu>(call, f);
  return f.apply(kMin, leaky, scalar(call, f, "beta"));
}

Term thresholded_relu(const Call& call, Lowering& f) {
  const Term is_low = with_alpha<kLess>(call, f);
  const Term x = read_x(call, f);
  return f.apply(kSelect, is_low, f.number(0), x);
}

Term linear_activation(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  const Term alpha = scalar(call, f, "alpha");
  return f.apply(kMulAdd, x, alpha, scalar(call, f, "beta"));
}

Term sigmoid_hard(const Call& call, Lowering& f) { return clamp(f, linear_activation(call, f), 1); }

/// alpha * function(beta * x)
template <Opcode kFunction, Term (*kRead)(const Call&, Lowering&, ParamName)>
Term scaled(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  const Term value = f.apply(kFunction, f.apply(kMul, x, kRead(call, f, "beta")));
  return f.apply(kMul, value, kRead(call, f, "alpha"));
}

Term softsign(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  const Term size = f.abs(x);
  return f.apply(kDiv, x, f.apply(kAdd, size, f.number(1)));
}

Term gelu(const Call& call, Lowering& f) {
  const int mode = call.choice("mode", {"EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"});
  const Term x = read_x(call, f);
  if (mode < 2) return f.apply(mode == 0 ? kGelu : kGeluTanh, x);
  return f.apply(kMul, x, f.apply(kSigmoid, f.apply(kMul, x, f.number(1.702))));
}

}  // namespace

Family activation_ops() {
  static constexpr OpDef kDefs[] = {
      elementwise<clamped_relu>("clamped_relu", kAlphaBeta, kNoTraits),
      elementwise<with_alpha<kElu>>("elu", kAlpha, kNoTraits),
      elementwise<gelu>("gelu", kGeluParams, kNoTraits),
      elementwise<with_alpha<kLeakyRelu>>("leaky_relu", kAlpha, kNoTraits),
      elementwise<linear_activation>("linear_activation", kAlphaBeta, kRational),
      elementwise<prelu>("prelu", kChannelAlpha, kNoTraits),
      elementwise<relu>("relu", kFloatX, kSelects),
      elementwise<relu6>("relu6", kFloatX, kSelects),
      elementwise<scaled<kTanh, scalar>>("scaled_tanh", kAlphaBeta, kNoTraits),
      elementwise<one_instruction<kSigmoid>>("sigmoid", kFloatX, kNoTraits),
      elementwise<sigmoid_hard>("sigmoid_hard", kAlphaBeta, kNoTraits),
      elementwise<one_instruction<kSilu>>("silu", kFloatX, kNoTraits),
      elementwise<one_instruction<kSoftplus>>("softplus", kFloatX, kNoTraits),
      elementwise<scaled<kSoftplus, per_channel>>("softplus_parametric", kChannelAlphaBeta, kNoTraits),
      elementwise<softsign>("softsign", kFloatX, kNoTraits),
      elementwise<thresholded_relu>("thresholded_relu", kAlpha, kSelects | kDecision | kComparison | kPiecewise),
  };
  return kDefs;
}

}  // namespace milrun::ops
