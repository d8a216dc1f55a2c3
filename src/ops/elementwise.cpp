#include "ops/elementwise.h"

#include <algorithm>
#include <bit>

#include "kernels/decode.h"

namespace milrun::ops {

Term Lowering::add(const kernels::Instruction& instruction, DType dtype) {
  instructions_.at(instruction_count_) = instruction;
  return {static_cast<std::uint8_t>(instruction_count_++), dtype};
}

Term Lowering::read(const Operand& operand, int trailing_axes) {
  rank_ = std::max(rank_, operand.rank() + trailing_axes);
  for (const Known& known : std::span(known_.data(), known_count_)) {
    if (known.operand == &operand && known.trailing_axes == trailing_axes) return {known.instruction, operand.dtype};
  }
  kernels::Instruction instruction{Opcode::kInput, {}, static_cast<Word>(input_count_)};
  if (is_known_scalar(operand)) {
    const void* word = operand.data != nullptr ? operand.data : kernels::words_of(*operand.constant);
    instruction = {Opcode::kConstant, {}, *static_cast<const Word*>(word)};
  } else {
    inputs_.at(input_count_++) = {&operand, trailing_axes};
  }
  const Term term = add(instruction, operand.dtype);
  known_.at(known_count_++) = {&operand, trailing_axes, term.instruction};
  return term;
}

Term Lowering::number(double value) {
  return add({Opcode::kConstant, {}, std::bit_cast<Word>(static_cast<float>(value))}, DType::kFp32);
}

Term Lowering::integer(int32_t value) { return add({Opcode::kConstant, {}, static_cast<Word>(value)}, DType::kInt32); }

Term Lowering::apply(Opcode opcode, Term a, Term b, Term c) {
  return add({opcode, {a.instruction, b.instruction, c.instruction}}, a.dtype);
}

Term Lowering::abs(Term term) {
  if (term.is_float()) return apply(Opcode::kAnd, term, integer(INT32_MAX));
  return apply(Opcode::kMaxInt, term, apply(Opcode::kSubInt, integer(0), term));
}

void Lowering::define(const Operand& operand, Term term) {
  known_.at(known_count_++) = {&operand, 0, term.instruction};
}

void Lowering::finish(Term result) {
  if (result.instruction + 1 != instruction_count_ || arity(instructions_[result.instruction].opcode) == 0)
    apply(Opcode::kCopy, result);
}

Shape broadcast_inputs(std::span<const kernels::ElementwiseInput> inputs, int rank) {
  Shape result = Shape::filled(rank, 1);
  for (const auto& [tensor, trailing_axes] : inputs) {
    Shape padded = tensor->shape;
    for (int i = 0; i < trailing_axes; ++i) padded.push_back(1);
    result = broadcast(result, padded);
  }
  return result;
}

bool is_known_scalar(const Operand& operand) {
  return operand.constant != nullptr && operand.count() == 1 &&
         (operand.data != nullptr || operand.constant->is_loaded());
}

Term read_along(const Call& call, Lowering& lowering, ParamName param, const Operand& x, int axis) {
  const Operand& values = call.tensor(param);
  // Fusion sees declared shapes, where the size may be unknown.
  const bool fits_axis = values.rank() == 1 && (values.shape[0] == x.shape[axis] || x.shape[axis] == kUnknownDim);
  if (values.rank() != 0 && !fits_axis) {
    fail("'{}' has shape {}; expected one value for each position along axis {} of {}", param.text, values.shape, axis,
         x.shape);
  }
  return lowering.read(values, x.rank() - 1 - axis);
}

Types infer_lowered(Lower lower, const Call& call) {
  Lowering lowering;
  const DType dtype = lower(call, lowering).dtype;
  return {{dtype, broadcast_inputs(lowering.inputs(), lowering.rank())}};
}

void run_lowered(Lower lower, const Call& call, Outputs out) {
  Lowering lowering;
  lowering.finish(lower(call, lowering));
  kernels::run_elementwise(call.context(), lowering.instructions(), lowering.inputs(), out[0]);
}

}  // namespace milrun::ops
