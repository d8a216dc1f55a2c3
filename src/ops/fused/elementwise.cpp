// A chain of element-wise ops, as the pass fuse_elementwise writes it.
#include "ops/elementwise.h"

#include <algorithm>

namespace milrun::ops {

std::span<const kernels::Instruction> fused_instructions(const Call& call) {
  const std::span<const int32_t> words = call.ints("instructions");
  return {reinterpret_cast<const kernels::Instruction*>(words.data()),
          words.size_bytes() / sizeof(kernels::Instruction)};
}

namespace {

// fused_elementwise(inputs, trailing_axes, instructions, rank, dtype)
struct FusedElementwise {
  static constexpr std::string_view name = "fused_elementwise";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"inputs", kTensor | kVariadic | kStrided | kMayMask},
                                     {"trailing_axes", kInt},
                                     {"instructions", kInt},
                                     {"rank", kInt},
                                     {"dtype", kInt}};

  static std::span<const kernels::ElementwiseInput> inputs(
      const Call& call, std::span<kernels::ElementwiseInput, kernels::kMaxInputs> room) {
    const Operands tensors = call.tensors("inputs");
    const std::span<const int32_t> trailing_axes = call.ints("trailing_axes");
    for (size_t i = 0; i < tensors.size(); ++i) room[i] = {&tensors[i], trailing_axes[i]};
    return room.first(tensors.size());
  }

  static Types infer(const Call& call) {
    kernels::ElementwiseInput room[kernels::kMaxInputs];
    const auto rank = static_cast<int>(call.integer("rank"));
    return {{static_cast<DType>(call.integer("dtype")), broadcast_inputs(inputs(call, room), rank)}};
  }

  static void run(const Call& call, Outputs out) {
    kernels::ElementwiseInput room[kernels::kMaxInputs];
    kernels::run_elementwise(call.context(), fused_instructions(call), inputs(call, room), out[0]);
  }

  static ElementwiseProgram program(const Call& call) {
    ElementwiseProgram program{.instructions = fused_instructions(call)};
    for (const int32_t trailing_axes : call.ints("trailing_axes")) {
      program.inputs[program.input_count] = {.slot = program.input_count, .trailing_axes = trailing_axes};
      ++program.input_count;
    }
    return program;
  }

  static double flops(const Call& call, Operands results) {
    const auto has_operands = [](const kernels::Instruction& instruction) { return arity(instruction.opcode) > 0; };
    return static_cast<double>(results[0].count() * std::ranges::count_if(fused_instructions(call), has_operands));
  }

  static void regions(const RegionQuery& query) { needs_unmasked_elements(query, program(query.call)); }
  static Bound bound(const Call& call, CallAnalysis& analysis) {
    return bound_of_program(call, analysis, program(call));
  }

  static constexpr Properties properties = {.traits = kElementwise, .flops = flops, .regions = regions, .bound = bound};
};

}  // namespace

Family fused_elementwise_ops() { return family<FusedElementwise>(); }

}  // namespace milrun::ops
