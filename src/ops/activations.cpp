// The activation functions that work element by element.
#include "ops/lowering.h"

namespace milrun::ops {
namespace {

using enum Opcode;

constexpr Param kAlpha[] = {{"x", kFloat | kStrided}, {"alpha", kFloat}};
constexpr Param kAlphaBeta[] = {{"x", kFloat | kStrided}, {"alpha", kFloat}, {"beta", kFloat}};
constexpr Param kMode[] = {{"x", kFloat | kStrided}, {"mode", kString | kOptional}};

Term scalar(const Call& call, Lowering& f, Key key) { return f.number(call.number(key)); }

Term per_channel(const Call& call, Lowering& f, Key key) {
  const Operand& x = call.tensor("x");
  return read_along(call, f, key, x, normalize_axis(1, x.rank()));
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
template <Opcode kFunction, Term (*kRead)(const Call&, Lowering&, Key)>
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
      elementwise<clamped_relu>("clamped_relu", kAlphaBeta),
      elementwise<with_alpha<kElu>>("elu", kAlpha),
      elementwise<gelu>("gelu", kMode),
      elementwise<with_alpha<kLeakyRelu>>("leaky_relu", kAlpha),
      elementwise<linear_activation>("linear_activation", kAlphaBeta),
      elementwise<prelu>("prelu", kAlpha),
      elementwise<relu>("relu", kFloatX),
      elementwise<relu6>("relu6", kFloatX),
      elementwise<scaled<kTanh, scalar>>("scaled_tanh", kAlphaBeta),
      elementwise<one_instruction<kSigmoid>>("sigmoid", kFloatX),
      elementwise<sigmoid_hard>("sigmoid_hard", kAlphaBeta),
      elementwise<one_instruction<kSilu>>("silu", kFloatX),
      elementwise<one_instruction<kSoftplus>>("softplus", kFloatX),
      elementwise<scaled<kSoftplus, per_channel>>("softplus_parametric", kAlphaBeta),
      elementwise<softsign>("softsign", kFloatX),
      elementwise<thresholded_relu>("thresholded_relu", kAlpha),
  };
  return kDefs;
}

}  // namespace milrun::ops
