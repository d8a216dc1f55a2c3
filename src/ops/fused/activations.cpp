// Element-wise ops that passes make of several, or that MIL has only along a fixed axis. Each can be an epilogue's
// stage.
#include "ops/elementwise.h"

namespace milrun::ops {
namespace {

using enum Opcode;

constexpr Param kHardSwish[] = {{"x", kFloat | kStrided}, {"alpha", kFloat}, {"beta", kFloat}, {"threshold", kFloat}};
constexpr Param kLeakyReluBy[] = {{"x", kFloat | kStrided}, {"y", kFloat | kStrided}};
constexpr Param kFakeQuantize[] = {
    {"x", kFloat | kStrided}, {"step", kFloat}, {"scale", kFloat}, {"lowest", kFloat}, {"level_of_nan", kFloat}};

// thresholded_relu(x, threshold) * sigmoid_hard(x, alpha, beta)
Term hard_swish(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  const Term zero = f.number(0);
  const Term alpha = f.number(call.number("alpha"));
  const Term line = f.apply(kMulAdd, x, alpha, f.number(call.number("beta")));
  const Term gate = f.apply(kClamp, line, zero, f.number(1));
  const Term is_low = f.apply(kLess, x, f.number(call.number("threshold")));
  return f.apply(kMul, gate, f.apply(kSelect, is_low, zero, x));
}

// x < 0 ? x * y : x
Term leaky_relu_by(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  return f.apply(kLeakyRelu, x, f.read(call.tensor("y")));
}

// dequantize(quantize(x, step), scale), for the 256 levels from `lowest` up.
Term fake_quantize(const Call& call, Lowering& f) {
  const Term x = read_x(call, f);
  const Term scale = f.number(call.number("scale"));
  const Term level = f.apply(kRound, f.apply(kDiv, x, f.number(call.number("step"))));
  const Term lowest = f.number(call.number("lowest"));
  const Term bounded = f.apply(kClamp, level, lowest, f.number(call.number("lowest") + UINT8_MAX));
  const Term is_number = f.apply(kEqual, x, x);
  const Term chosen = f.apply(kSelect, is_number, bounded, f.number(call.number("level_of_nan")));
  return f.apply(kMul, chosen, scale);
}

}  // namespace

Family fused_activation_ops() {
  static constexpr OpDef kDefs[] = {elementwise<hard_swish>("hard_swish", kHardSwish, kNoTraits, kInternalOp),
                                    elementwise<leaky_relu_by>("leaky_relu_by", kLeakyReluBy, kNoTraits, kInternalOp),
                                    elementwise<fake_quantize>("fake_quantize", kFakeQuantize, kNoTraits, kInternalOp)};
  return kDefs;
}

}  // namespace milrun::ops
