// The region rule and the bound rule of element-wise ops. Both interpret the op's instructions abstractly, so they
// serve a single op and a fused chain alike.
#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "ops/elementwise.h"

namespace milrun::ops {
namespace {

/// What is known of an instruction's result where a mask has a given value. A set of inputs has a bit for each.
struct MaskedValue {
  unsigned reads = 0;  ///< The inputs on which it depends.
  /// The inputs that could make it infinite or NaN, as they are or if they were replaced by zero.
  unsigned may_spoil = 0;
  std::optional<Word> constant;

  bool is_zero() const { return constant && std::bit_cast<float>(*constant) == 0; }
};

bool stays_finite(Opcode opcode) {
  using enum Opcode;
  constexpr Opcode kFinite[] = {kCopy,   kAdd,      kSub,       kMul,     kMulAdd,     kMin,      kMax,
                                kClamp,  kTanh,     kSigmoid,   kSilu,    kGelu,       kGeluTanh, kErf,
                                kSelect, kSoftplus, kLeakyRelu, kToFloat, kRoundToFp16};
  return std::ranges::find(kFinite, opcode) != std::end(kFinite);
}

/// Evaluates the instructions with which programs invert a mask or change its type.
std::optional<Word> fold_mask(Opcode opcode, Word a, Word b) {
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

MaskedValue masked_result(Opcode opcode, const MaskedValue& a, const MaskedValue& b, const MaskedValue& c) {
  if (opcode == Opcode::kSelect && a.constant) return *a.constant != 0 ? b : c;
  if ((opcode == Opcode::kMul || opcode == Opcode::kMulAdd) && (a.is_zero() || b.is_zero())) {
    // Zero times anything finite is zero, so only the inputs that may not be finite still count.
    const unsigned may_spoil = a.may_spoil | b.may_spoil;
    if (opcode == Opcode::kMulAdd) return {.reads = may_spoil | c.reads, .may_spoil = may_spoil | c.may_spoil};
    return may_spoil == 0 ? MaskedValue{.constant = 0} : MaskedValue{.reads = may_spoil, .may_spoil = may_spoil};
  }
  MaskedValue result{.reads = a.reads | b.reads | c.reads, .may_spoil = a.may_spoil | b.may_spoil | c.may_spoil};
  if (!stays_finite(opcode)) result.may_spoil = result.reads;
  if (a.constant && (b.constant || arity(opcode) == 1))
    result.constant = fold_mask(opcode, *a.constant, b.constant.value_or(0));
  return result;
}

/// The inputs on which the result depends where input `mask` has that value. Those in `not_finite` may not be finite.
unsigned inputs_that_count(std::span<const kernels::Instruction> instructions, size_t mask, Word value,
                           unsigned not_finite) {
  std::array<MaskedValue, kernels::kMaxInstructions + 1> results;
  for (size_t i = 0; i < instructions.size(); ++i) {
    const kernels::Instruction& instruction = instructions[i];
    const auto operand = [&](int at) {
      return at < arity(instruction.opcode) ? results[instruction.operands[at]] : MaskedValue();
    };
    if (instruction.opcode == Opcode::kConstant) {
      results[i].constant = instruction.value;
    } else if (instruction.opcode == Opcode::kInput) {
      const unsigned input = 1U << instruction.value;
      results[i] = instruction.value == mask ? MaskedValue{.constant = value}
                                             : MaskedValue{.reads = input, .may_spoil = input & not_finite};
    } else {
      results[i] = masked_result(instruction.opcode, operand(0), operand(1), operand(2));
    }
  }
  return results[instructions.size() - 1].reads;
}

Bound bound_of_instruction(const kernels::Instruction& instruction, Bound a, Bound b, Bound c) {
  constexpr Bound kFinite = Bound::kFinite;
  const auto of_sum = [](Bound x, Bound y) {
    return std::min(x, y) >= Bound::kNonNegative ? std::max(x, y) : std::min(x, y);
  };
  // Two positive numbers can underflow to zero when they are multiplied.
  const auto of_multiple = [&](Bound x, Bound y) {
    const bool is_square = instruction.operands[0] == instruction.operands[1] && x >= kFinite;
    return is_square ? Bound::kNonNegative : std::min({x, y, Bound::kNonNegative});
  };
  const auto of_maximum = [](Bound x, Bound y) { return std::min(x, y) >= kFinite ? std::max(x, y) : Bound::kNone; };
  // clang-format off
  switch (instruction.opcode) {
    case Opcode::kCopy: case Opcode::kSign: case Opcode::kCeil:
      return a;
    case Opcode::kFloor: case Opcode::kRound: case Opcode::kRoundToFp16: case Opcode::kTanh: case Opcode::kErf:
    case Opcode::kAtan: case Opcode::kSilu: case Opcode::kGelu: case Opcode::kGeluTanh:
      return std::min(a, Bound::kNonNegative);
    case Opcode::kSin: case Opcode::kCos:
      return std::min(a, kFinite);
    case Opcode::kSub: case Opcode::kLeakyRelu: case Opcode::kElu:
      return std::min({a, b, kFinite});
    case Opcode::kSigmoid: case Opcode::kSoftplus:
      return a >= kFinite ? Bound::kNonNegative : a;
    case Opcode::kSqrt:
      return a >= Bound::kNonNegative ? a : Bound::kNone;
    case Opcode::kLog:
      return a == Bound::kPositive ? kFinite : Bound::kNone;
    case Opcode::kDiv:
      return b == Bound::kPositive ? std::min(a, Bound::kNonNegative) : Bound::kNone;
    case Opcode::kAdd:
      return of_sum(a, b);
    case Opcode::kMul:
      return of_multiple(a, b);
    case Opcode::kMulAdd:
      return of_sum(of_multiple(a, b), c);
    case Opcode::kMin:
      return std::min(a, b);
    case Opcode::kMax:
      return of_maximum(a, b);
    case Opcode::kClamp:
      return std::min(of_maximum(a, b), c);
    case Opcode::kSelect:
      return std::min(b, c);
    case Opcode::kToFloat:
      return kFinite;
    default:
      return Bound::kNone;
  }
  // clang-format on
}

void with_lowered(const Call& call, FunctionRef<void(const ElementwiseProgram&)> use) {
  // In a copy, two slots that hold the same value are two inputs, so that each gets its own region.
  thread_local CallCopy copy;
  copy.assign(call, {nullptr, {}});
  Lowering lowering;
  lowering.finish(call.binding().def->lower(copy.call({}), lowering));
  ElementwiseProgram program{.instructions = lowering.instructions()};
  for (const auto& [tensor, trailing_axes] : lowering.inputs()) {
    const auto slot = static_cast<size_t>(static_cast<const Operand*>(tensor) - &copy.operand(0));
    program.inputs[program.input_count++] = {.slot = slot, .trailing_axes = trailing_axes};
  }
  use(program);
}

}  // namespace

void needs_unmasked_elements(const RegionQuery& query, const ElementwiseProgram& program) {
  const std::span inputs(program.inputs.data(), program.input_count);
  const auto operand = [&](size_t i) -> const Operand& { return query.call.operand(inputs[i].slot); };
  const Box& wanted = query.wanted();
  query.compute(wanted);
  unsigned deferred = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Box view = project(wanted, operand(i).shape, inputs[i].trailing_axes);
    query.need(inputs[i].slot, view, view);
    if (operand(i).data == nullptr) deferred |= 1U << i;
  }
  // Any input that is known may be a mask. Where it is 0, or where it is 1, some deferred inputs may not count.
  std::vector<OperandRegion>& regions = query.region.operands;
  for (size_t i = 0; i < inputs.size() && deferred != 0; ++i) {
    const Operand& mask = operand(i);
    if (mask.data == nullptr || mask.constant != nullptr) continue;
    for (const int value : {0, 1}) {
      const Word bits = mask.is_float() ? std::bit_cast<Word>(static_cast<float>(value)) : value;
      if ((deferred & ~inputs_that_count(program.instructions, i, bits, 0)) == 0) continue;
      const Box unmasked = query.analysis.box_without(mask, regions[i].view, value);
      if (unmasked == regions[i].view) continue;
      unsigned not_finite = 0;
      for (size_t other = 0; other < inputs.size(); ++other) {
        if ((deferred >> other & 1U) != 0 && !query.analysis.is_finite(operand(other))) not_finite |= 1U << other;
      }
      const unsigned removed = deferred & ~inputs_that_count(program.instructions, i, bits, not_finite);
      Box live = wanted;
      live.is_empty = unmasked.is_empty;
      const int skipped = wanted.rank() - mask.rank() - inputs[i].trailing_axes;
      for (int axis = 0; axis < mask.rank(); ++axis) {
        if (mask.shape[axis] != 1) live.set(skipped + axis, unmasked.begin[axis], unmasked.end[axis]);
      }
      for (size_t other = 0; other < inputs.size(); ++other) {
        if ((removed >> other & 1U) != 0)
          regions[other].valid.intersect(project(live, operand(other).shape, inputs[other].trailing_axes));
      }
    }
  }
}

Bound bound_of_program(const Call& call, CallAnalysis& analysis, const ElementwiseProgram& program) {
  const std::span<const kernels::Instruction> instructions = program.instructions;
  std::array<Bound, kernels::kMaxInstructions + 1> bounds{};
  for (size_t i = 0; i < instructions.size(); ++i) {
    const kernels::Instruction& instruction = instructions[i];
    const auto operand = [&](int at) {
      return at < arity(instruction.opcode) ? bounds[instruction.operands[at]] : Bound::kNone;
    };
    const auto clears_sign = [&](const kernels::Instruction& other) {
      return other.opcode == Opcode::kConstant && other.value == INT32_MAX;
    };
    if (instruction.opcode == Opcode::kInput) {
      bounds[i] = analysis.bound(call.operand(program.inputs[instruction.value].slot));
    } else if (instruction.opcode == Opcode::kConstant) {
      bounds[i] = measure_bound(TensorRef::dense(DType::kFp32, {}, &instruction.value));
    } else if (instruction.opcode == Opcode::kAnd && clears_sign(instructions[instruction.operands[1]])) {
      bounds[i] = operand(0) == Bound::kFinite ? Bound::kNonNegative : operand(0);
    } else {
      bounds[i] = bound_of_instruction(instruction, operand(0), operand(1), operand(2));
    }
  }
  return bounds[instructions.size() - 1];
}

void regions_of_lowered(const RegionQuery& query) {
  with_lowered(query.call, [&](const ElementwiseProgram& program) { needs_unmasked_elements(query, program); });
}

Bound bound_of_lowered(const Call& call, CallAnalysis& analysis) {
  Bound bound = Bound::kNone;
  with_lowered(call, [&](const ElementwiseProgram& program) { bound = bound_of_program(call, analysis, program); });
  return bound;
}

}  // namespace milrun::ops
