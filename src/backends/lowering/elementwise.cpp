// Element-wise ops, RoPE, and the ops that only copy.
#include "backends/lowering/elementwise.h"

#include <algorithm>
#include <bit>

#include "backends/lowering/rules.h"
#include "ops/elementwise.h"
#include "ops/moves.h"

namespace milrun::backends {
namespace {

using kernels::Instruction;
using kernels::Opcode;

static_assert(kMaxOperands == kernels::kMaxInputs && kMaxConstants == kernels::kMaxInstructions);
static_assert(kMaxAxes == Shape::kMaxRank && static_cast<int>(Opcode::kSelect) < 64);

void set_program(Launcher<ElementwiseParams>& launch, std::span<const Instruction> instructions) {
  std::uint64_t opcodes = 0;
  std::uint32_t constants = 0;
  for (size_t i = 0; i < instructions.size(); ++i) {
    const auto [opcode, operands, value] = instructions[i];
    auto word = static_cast<std::uint32_t>(opcode);
    opcodes |= std::uint64_t{1} << word;
    for (int k = 0; k < arity(opcode); ++k) word |= std::uint32_t{operands[k]} << (8 * (k + 1));
    if (opcode == Opcode::kInput) word |= value << 8U;
    if (opcode == Opcode::kConstant) {
      // Its value is a parameter, so that programs which differ only in their constants are compiled once.
      word |= constants << 8U;
      launch.params.constants[constants++] = value;
    }
    launch.set(static_cast<Setting>(static_cast<size_t>(Setting::kInstruction) + i), word);
  }
  launch.set(Setting::kInstructionCount, instructions.size());
  launch.set(Setting::kLowOpcodes, opcodes);
  launch.set(Setting::kHighOpcodes, opcodes >> 32U);
}

TensorRef with_trailing_axes(TensorRef tensor, int count) {
  for (int i = 0; i < count; ++i) {
    tensor.shape.push_back(1);
    tensor.strides.push_back(0);
  }
  return tensor;
}

/// Its inputs are operands of the step.
void launch_lowering(StepBuilder& builder, const ops::Lowering& lowering, const ops::Operand& result) {
  std::vector<TensorRef> inputs;
  for (const auto& [tensor, trailing_axes] : lowering.inputs())
    inputs.push_back(with_trailing_axes(builder.operand(static_cast<const ops::Operand&>(*tensor)), trailing_axes));
  launch_elementwise(builder, lowering.instructions(), inputs, builder.result(result));
}

void lower_lowered(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  ops::Lowering lowering;
  lowering.finish(call.binding().def->lower(call, lowering));
  launch_lowering(builder, lowering, results[0]);
}

void lower_fused_elementwise(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const ops::Operands tensors = call.tensors("inputs");
  std::vector<TensorRef> inputs;
  inputs.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i)
    inputs.push_back(with_trailing_axes(builder.operand(tensors[i]), call.ints("trailing_axes")[i]));
  launch_elementwise(builder, ops::fused_instructions(call), inputs, builder.result(results[0]));
}

void lower_batch_norm(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  ops::Lowering f;
  const ops::Operand& x = call.tensor("x");
  const auto per_channel = [&](ops::ParamName param, double fallback) {
    if (!call.has(param)) return f.number(fallback);
    if (call.shape(param).rank() != 1) throw Declined{fmt::format("'{}' is not a vector", param.text)};
    return f.read(call.tensor(param), x.rank() - 2);
  };
  const ops::Term input = f.read(x);
  const ops::Term centered = f.apply(Opcode::kSub, input, per_channel("mean", 0));
  const ops::Term variance = per_channel("variance", 1);
  const ops::Term deviation = f.apply(Opcode::kSqrt, f.apply(Opcode::kAdd, variance, f.number(call.number("epsilon"))));
  const ops::Term scale = f.apply(Opcode::kDiv, per_channel("gamma", 1), deviation);
  f.apply(Opcode::kMulAdd, centered, scale, per_channel("beta", 0));
  launch_lowering(builder, f, results[0]);
}

/// x * cos + swapped(x) * sin * sign, on tensors whose last axis is split into its two halves.
void lower_rotary(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const int64_t half = call.shape("x").back() / 2;
  const auto in_halves = [half](TensorRef tensor) {
    tensor.shape.back() /= half;
    tensor.strides.back() = half;
    tensor.shape.push_back(half);
    tensor.strides.push_back(1);
    return tensor;
  };
  const TensorRef x = in_halves(builder.operand(call.tensor("x")));
  const TensorRef inputs[] = {
      x, in_halves(builder.operand(call.tensor("cos"))), ops::narrowed(x, x.rank() - 2, 1, 2, -1),
      in_halves(builder.operand(call.tensor("sin"))),
      with_trailing_axes(builder.table({std::bit_cast<Word>(-1.0F), std::bit_cast<Word>(1.0F)}), 1)};
  constexpr Instruction kProgram[] = {{Opcode::kInput, {}, 0}, {Opcode::kInput, {}, 1},     {Opcode::kInput, {}, 2},
                                      {Opcode::kInput, {}, 3}, {Opcode::kInput, {}, 4},     {Opcode::kMul, {3, 4}},
                                      {Opcode::kMul, {2, 5}},  {Opcode::kMulAdd, {0, 1, 6}}};
  launch_elementwise(builder, kProgram, inputs, in_halves(builder.result(results[0])));
}

class DeviceCopier final : public ops::Copier {
 public:
  explicit DeviceCopier(StepBuilder& builder) : builder_(builder) {}

  void copy(const TensorRef& from, const TensorRef& to) override {
    launch_copy(builder_, from, to);
    written_ += to.count();
  }

  void fill(Word value, const TensorRef& to) override {
    const Instruction program[] = {{Opcode::kConstant, {}, value}};
    launch_elementwise(builder_, program, {}, to);
    written_ += to.count();
  }

  int64_t written() const { return written_; }

 private:
  StepBuilder& builder_;
  int64_t written_ = 0;
};

void lower_copies(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const ops::Binding& binding = call.binding();
  ops::CallCopy symbolic;
  symbolic.assign(call, results);
  symbolic.results()[0] = {builder.result(results[0])};
  for (size_t slot = 0; slot < binding.operands.size(); ++slot) {
    if (binding.param_at(slot).has(ops::kStrided)) symbolic.operand(slot) = {builder.operand(call.operand(slot))};
  }
  if (builder.updates_in_place()) symbolic.operand(0).data = symbolic.results()[0].data;
  DeviceCopier copier(builder);
  binding.def->copies(symbolic.call(call.context()), symbolic.results(), copier);
  // The copies of a new result cover it, so they are disjoint if their sizes add up to its own.
  if (builder.updates_in_place() || copier.written() != results[0].count()) builder.will_overwrite();
}

}  // namespace

void launch_elementwise(StepBuilder& builder, std::span<const Instruction> instructions,
                        std::span<const TensorRef> inputs, const TensorRef& result) {
  if (result.count() == 0) return;
  std::vector<TensorRef> tensors;
  for (const TensorRef& input : inputs) tensors.push_back(input.broadcast_to(result.shape));
  tensors.push_back(result);
  std::vector<SharedAxis> axes;
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    axes.push_back({result.shape[axis]});
    for (const TensorRef& tensor : tensors) axes.back().strides.push_back(tensor.strides[axis]);
  }
  // Neighbouring threads then write neighbouring elements.
  std::ranges::sort(axes, {}, [](const SharedAxis& axis) { return std::abs(axis.strides.back()); });
  axes = join_axes(axes);

  Launcher<ElementwiseParams> launch(builder, KernelName::kElementwise);
  ElementwiseParams& params = launch.params;
  params.count = result.count();
  for (size_t axis = 0; axis < axes.size(); ++axis) params.sizes[axis] = divisor_of(axes[axis].size);
  std::uint32_t halves = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const bool is_result = i == inputs.size();
    Strided& field = is_result ? params.result : params.inputs[i];
    field.first = is_result ? launch.write(field.data, result) : launch.read(field.data, tensors[i]);
    for (size_t axis = 0; axis < axes.size(); ++axis) field.strides[axis] = static_cast<int>(axes[axis].strides[i]);
    if (builder.is_stored_as_halves(tensors[i])) halves |= 1U << (is_result ? kMaxOperands : i);
  }
  launch.set(Setting::kRank, axes.size());
  launch.set(Setting::kHalves, halves);
  set_program(launch, instructions);
  launch.finish_each(result.count(), std::ssize(instructions), params.inputs + inputs.size());
}

void launch_opcode(StepBuilder& builder, Opcode opcode, std::initializer_list<TensorRef> inputs,
                   const TensorRef& result) {
  std::vector<Instruction> program;
  program.reserve(inputs.size() + 1);
  for (std::uint32_t i = 0; i < inputs.size(); ++i) program.push_back({Opcode::kInput, {}, i});
  program.push_back({opcode, {0, 1, 2}});
  launch_elementwise(builder, program, inputs, result);
}

const Rule kLoweredRule{.lower = lower_lowered};
const Rule kCopiesRule{.lower = lower_copies, .only_moves = true};

std::span<const Rule> elementwise_rules() {
  static constexpr Rule kRules[] = {
      {"batch_norm", lower_batch_norm}, {"fused_elementwise", lower_fused_elementwise}, {"rotary", lower_rotary}};
  return kRules;
}

}  // namespace milrun::backends
