// The fused element-wise kernel. It interprets a short list of instructions, which computes each element of a result
// from the matching elements of the inputs.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// Operands and results are floats unless the name says otherwise. A truth value is the integer 0 or 1. No instruction
/// traps: integers wrap, and an integer divided by zero gives 0.
enum class Opcode : std::uint8_t {
  // No operands.
  kInput,
  kConstant,

  // One operand.
  kCopy,
  kToFloat,
  kToInt,  ///< Rounds toward zero and saturates. NaN gives 0.
  kSign,
  kFloor,
  kCeil,
  kRound,        ///< Ties go to even.
  kRoundToFp16,  ///< Keeps a value that fp16 would make infinite.
  kSqrt,
  kExp,
  kExp2,
  kLog,
  kSin,
  kCos,
  kAtan,
  kTanh,
  kErf,
  kSoftplus,
  kSigmoid,
  kSilu,
  kGelu,
  kGeluTanh,
  kSinh,
  kCosh,
  kAtanh,

  // Two operands.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kLess,
  kLessEqual,
  kEqual,
  kLeakyRelu,  ///< a < 0 ? a * b : a
  kElu,        ///< a < 0 ? (e^a - 1) * b : a
  kAnd,        ///< These three work on the bits of any type.
  kOr,
  kXor,
  kAddInt,
  kSubInt,
  kMulInt,
  kMinInt,
  kMaxInt,
  kLessInt,
  kEqualInt,
  kPow,
  kMod,  ///< With the sign of the divisor.
  kPowInt,
  kModInt,
  kDivInt,
  kFloorDivInt,

  // Three operands.
  kMulAdd,
  kClamp,   ///< min(max(a, b), c)
  kSelect,  ///< a ? b : c, for any type.
};

constexpr int arity(Opcode opcode) {
  return opcode < Opcode::kCopy ? 0 : opcode < Opcode::kAdd ? 1 : opcode < Opcode::kMulAdd ? 2 : 3;
}

/// Whether it runs an element at a time: rare functions, and those that users expect to be exact.
constexpr bool is_scalar_opcode(Opcode opcode) {
  return (opcode >= Opcode::kSinh && opcode <= Opcode::kAtanh) ||
         (opcode >= Opcode::kPow && opcode <= Opcode::kFloorDivInt);
}

/// Whether Arithmetic::kAsFp16 makes it quicker and less exact.
constexpr bool has_fp16_form(Opcode opcode) { return opcode >= Opcode::kSigmoid && opcode <= Opcode::kGeluTanh; }

/// The time that it takes for one element, counted in additions.
constexpr int cost(Opcode opcode) {
  if (is_scalar_opcode(opcode)) return 32;
  if ((opcode >= Opcode::kExp && opcode <= Opcode::kGeluTanh) || opcode == Opcode::kElu) return 4;
  if (opcode == Opcode::kSqrt || opcode == Opcode::kDiv) return 2;
  return arity(opcode) == 0 ? 0 : 1;
}

struct Instruction {
  Opcode opcode;
  std::array<std::uint8_t, 3> operands;  ///< Positions of earlier instructions.
  std::uint32_t value;                   ///< The position of an input, or the bits of a constant.
};

inline constexpr int kMaxInstructions = 64;
inline constexpr int kMaxInputs = 16;

/// A tensor with any strides, which broadcasts to the result once `trailing_axes` axes of size 1 are put after its own.
struct ElementwiseInput {
  const TensorRef* tensor;
  int trailing_axes;
};

/// Fills the dense `out` with the values of the last instruction, which must have operands. All instructions run on one
/// tile of elements before the next tile starts, so the values in between stay in the L1 cache.
void run_elementwise(const Context& context, std::span<const Instruction> instructions,
                     std::span<const ElementwiseInput> inputs, const TensorRef& out);

}  // namespace milrun::kernels
