// An element-wise op is one function, which checks its operands and lowers the op to instructions of the fused
// element-wise kernel. Its shape rule, its evaluation, its padding rules and its place in a fused chain all follow from
// that function.
#pragma once

#include <array>
#include <span>

#include "kernels/elementwise.h"
#include "ops/op.h"

namespace milrun::ops {

using kernels::Opcode;

/// The result of an instruction, with its type.
struct Term {
  std::uint8_t instruction = 0;
  DType dtype = DType::kFp32;

  bool is_float() const { return milrun::is_float(dtype); }
  Term as(DType other) const { return {instruction, other}; }
};

/// A list of instructions being written. Its arrays are not cleared, which would take longer than a small op does.
class Lowering {
 public:
  /// The elements of an operand, which broadcast after `trailing_axes` axes of size 1 are put behind its own.
  Term read(const Operand& operand, int trailing_axes = 0);
  Term number(double value);
  Term integer(int32_t value);
  /// The result has the type of `a`.
  Term apply(Opcode opcode, Term a, Term b = {}, Term c = {});
  /// Converts integers and booleans, and leaves floats as they are.
  Term to_float(Term term) { return term.is_float() ? term : apply(Opcode::kToFloat, term).as(DType::kFp32); }
  Term abs(Term term);
  Term logical_not(Term term) { return apply(Opcode::kXor, term, integer(1)); }

  /// Makes `read` give `term` for an operand that an earlier op of the same chain computes.
  void define(const Operand& operand, Term term);
  /// Makes `result` the last instruction.
  void finish(Term result);

  std::span<const kernels::Instruction> instructions() const { return {instructions_.data(), instruction_count_}; }
  std::span<const kernels::ElementwiseInput> inputs() const { return {inputs_.data(), input_count_}; }
  /// The highest rank among the operands that were read, single values included.
  int rank() const { return rank_; }

 private:
  struct Known {
    const Operand* operand;
    int trailing_axes;
    std::uint8_t instruction;
  };

  Term add(const kernels::Instruction& instruction, DType dtype);

  std::array<kernels::Instruction, kernels::kMaxInstructions> instructions_;
  std::array<kernels::ElementwiseInput, kernels::kMaxInputs> inputs_;
  std::array<Known, 2 * kernels::kMaxInstructions> known_;
  size_t instruction_count_ = 0;
  size_t input_count_ = 0;
  size_t known_count_ = 0;
  int rank_ = 0;
};

/// The shape, of that rank or more, that the inputs broadcast to. It throws if there is none.
Shape broadcast_inputs(std::span<const kernels::ElementwiseInput> inputs, int rank);

/// Whether the operand is one value that is known before a call.
bool is_known_scalar(const Operand& operand);

/// A scalar or a vector with one value for each position along `axis` of `x`.
Term read_along(const Call& call, Lowering& lowering, ParamName param, const Operand& x, int axis);

using Lower = Term (*)(const Call&, Lowering&);

Types infer_lowered(Lower lower, const Call& call);
void run_lowered(Lower lower, const Call& call, Outputs out);

/// The instructions of an element-wise step, fused or not, and the operands that are their inputs.
struct ElementwiseProgram {
  struct Input {
    size_t slot;
    int trailing_axes;
  };

  std::span<const kernels::Instruction> instructions;
  std::array<Input, kernels::kMaxInputs> inputs{};
  size_t input_count = 0;
};

/// Those of the op `fused_elementwise`.
std::span<const kernels::Instruction> fused_instructions(const Call& call);

/// The same box of each input, less what a mask among them multiplies by zero or selects away.
void needs_unmasked_elements(const RegionQuery& query, const ElementwiseProgram& program);
Bound bound_of_program(const Call& call, CallAnalysis& analysis, const ElementwiseProgram& program);

/// Those two, for an op that has `lower`.
void regions_of_lowered(const RegionQuery& query);
Bound bound_of_lowered(const Call& call, CallAnalysis& analysis);

/// `traits` are those that it has besides kElementwise, or kNoTraits.
template <Lower kLower>
constexpr OpDef elementwise(std::string_view name, std::span<const Param> params, unsigned traits, int since = 15) {
  OpDef def{.name = name,
            .params = params,
            .properties = {.traits = (traits & ~kNoTraits) | kElementwise,
                           .flops = flops_per_output<1>,
                           .regions = regions_of_lowered,
                           .bound = bound_of_lowered},
            .since = since};
  def.infer = [](const Call& call) { return infer_lowered(kLower, call); };
  def.run = [](const Call& call, Outputs out) { run_lowered(kLower, call, out); };
  def.lower = kLower;
  return def;
}

inline constexpr Param kFloatX[] = {{"x", kFloat | kStrided}};

inline Term read_x(const Call& call, Lowering& lowering) { return lowering.read(call.tensor("x")); }

/// An op that is one instruction on `x`.
template <Opcode kOpcode>
Term one_instruction(const Call& call, Lowering& lowering) {
  return lowering.apply(kOpcode, read_x(call, lowering));
}

}  // namespace milrun::ops
