// Element-wise ops read the same part of each operand, less what a mask among them multiplies by zero or selects away.
#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "runtime/padding/elementwise_step.h"
#include "runtime/padding/finiteness.h"
#include "runtime/padding/mask_reader.h"
#include "runtime/padding/rules.h"

namespace milrun::runtime {
namespace {

using kernels::Opcode;

/// What is known of one instruction where a mask has a given value. Sets of inputs have a bit for each.
struct Fact {
  unsigned reads = 0;
  /// Those that could make the instruction infinite or NaN, as they are or if they were replaced by zero.
  unsigned fragile = 0;
  std::optional<Word> value;

  bool is_zero() const { return value && std::bit_cast<float>(*value) == 0; }
};

bool stays_finite(Opcode opcode) {
  constexpr Opcode kFinite[] = {Opcode::kCopy,      Opcode::kAdd,     Opcode::kSub,        Opcode::kMul,
                                Opcode::kMulAdd,    Opcode::kMin,     Opcode::kMax,        Opcode::kClamp,
                                Opcode::kTanh,      Opcode::kSigmoid, Opcode::kSilu,       Opcode::kGelu,
                                Opcode::kGeluTanh,  Opcode::kErf,     Opcode::kSelect,     Opcode::kSoftplus,
                                Opcode::kLeakyRelu, Opcode::kToFloat, Opcode::kRoundToFp16};
  return std::ranges::find(kFinite, opcode) != std::end(kFinite);
}

/// The instructions with which programs turn a mask over or change its type.
std::optional<Word> fold(Opcode opcode, Word a, Word b) {
  const auto x = std::bit_cast<float>(a);
  const auto y = std::bit_cast<float>(b);
  switch (opcode) {
    case Opcode::kCopy:
      return a;
    case Opcode::kRoundToFp16:
      return x == 0 || x == 1 ? std::optional(a) : std::nullopt;
    case Opcode::kToFloat:
      return std::bit_cast<Word>(static_cast<float>(std::bit_cast<int32_t>(a)));
    case Opcode::kSub:
      return std::bit_cast<Word>(x - y);
    case Opcode::kSubInt:
      return a - b;
    case Opcode::kXor:
      return a ^ b;
    case Opcode::kEqual:
      return x == y ? 1 : 0;
    case Opcode::kEqualInt:
      return a == b ? 1 : 0;
    default:
      return std::nullopt;
  }
}

Fact combine(Opcode opcode, const Fact& a, const Fact& b, const Fact& c) {
  if (opcode == Opcode::kSelect && a.value) return *a.value != 0 ? b : c;
  if ((opcode == Opcode::kMul || opcode == Opcode::kMulAdd) && (a.is_zero() || b.is_zero())) {
    const unsigned fragile = a.fragile | b.fragile;
    if (opcode == Opcode::kMulAdd) return {fragile | c.reads, fragile | c.fragile};
    return fragile == 0 ? Fact{.value = 0} : Fact{fragile, fragile};
  }
  Fact fact{a.reads | b.reads | c.reads, a.fragile | b.fragile | c.fragile};
  if (!stays_finite(opcode)) fact.fragile = fact.reads;
  if (a.value && (b.value || arity(opcode) == 1)) fact.value = fold(opcode, *a.value, b.value.value_or(0));
  return fact;
}

/// The inputs on which the result depends where input `mask` has that value. Those in `unbounded` may not be finite.
unsigned inputs_that_count(std::span<const kernels::Instruction> instructions, size_t mask, Word value,
                           unsigned unbounded) {
  std::array<Fact, kernels::kMaxInstructions + 1> facts;
  for (size_t i = 0; i < instructions.size(); ++i) {
    const kernels::Instruction& instruction = instructions[i];
    const auto operand = [&](int at) {
      return at < arity(instruction.opcode) ? facts[instruction.operands[at]] : Fact();
    };
    if (instruction.opcode == Opcode::kConstant) {
      facts[i].value = instruction.value;
    } else if (instruction.opcode == Opcode::kInput) {
      const unsigned input = 1U << instruction.value;
      facts[i] = instruction.value == mask ? Fact{.value = value} : Fact{.reads = input, .fragile = input & unbounded};
    } else {
      facts[i] = combine(instruction.opcode, operand(0), operand(1), operand(2));
    }
  }
  return facts[instructions.size() - 1].reads;
}

void cut_instructions(const Cutting& c, std::span<const kernels::Instruction> instructions,
                      std::span<const ElementwiseStep::Input> inputs) {
  const auto operand = [&](size_t i) -> const ops::Operand& {
    return c.table[c.step.binding.operands[inputs[i].slot]];
  };
  const Part& wanted = c.wanted();
  c.compute(wanted);
  unsigned late = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Part given = project(wanted, operand(i).shape, inputs[i].trailing_axes);
    c.need(inputs[i].slot, given, given);
    if (operand(i).data == nullptr) late |= 1U << i;
  }
  for (size_t i = 0; i < inputs.size() && late != 0; ++i) {
    const ops::Operand& mask = operand(i);
    if (mask.data == nullptr || mask.constant != nullptr) continue;
    for (const int value : {0, 1}) {
      const Word bits = mask.is_float() ? std::bit_cast<Word>(static_cast<float>(value)) : value;
      if ((late & ~inputs_that_count(instructions, i, bits, 0)) == 0) continue;
      const Part open = c.masks.part_without(mask, c.cut.needs[i].given, value);
      if (open == c.cut.needs[i].given) continue;
      unsigned unbounded = 0;
      for (size_t other = 0; other < inputs.size(); ++other) {
        if ((late >> other & 1U) != 0 && !c.finiteness.is_finite(operand(other))) unbounded |= 1U << other;
      }
      const unsigned removed = late & ~inputs_that_count(instructions, i, bits, unbounded);
      Part live = wanted;
      live.is_empty = open.is_empty;
      const int skipped = wanted.rank() - mask.rank() - inputs[i].trailing_axes;
      for (int axis = 0; axis < mask.rank(); ++axis) {
        if (mask.shape[axis] != 1) live.set(skipped + axis, open.begin[axis], open.end[axis]);
      }
      for (size_t other = 0; other < inputs.size(); ++other) {
        if ((removed >> other & 1U) != 0)
          c.cut.needs[other].real.intersect(project(live, operand(other).shape, inputs[other].trailing_axes));
      }
    }
  }
}

}  // namespace

void cut_elementwise(const Cutting& c) {
  with_elementwise_step(
      c.step, c.table, [&](const ElementwiseStep& kernel) { cut_instructions(c, kernel.instructions, kernel.inputs); });
}

}  // namespace milrun::runtime
