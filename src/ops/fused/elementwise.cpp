// A chain of element-wise ops, as the pass fuse_elementwise writes it.
#include "ops/lowering.h"

namespace milrun::ops {
namespace {

// fused_elementwise(inputs, trailing_axes, instructions, rank, dtype)
struct FusedElementwise {
  static constexpr std::string_view name = "fused_elementwise";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"inputs", kTensor | kVariadic | kStrided},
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
    const std::span<const int32_t> words = call.ints("instructions");
    const std::span instructions(reinterpret_cast<const kernels::Instruction*>(words.data()),
                                 words.size_bytes() / sizeof(kernels::Instruction));
    kernels::run_elementwise(call.context(), instructions, inputs(call, room), out[0]);
  }
};

}  // namespace

Family fused_elementwise_ops() { return family<FusedElementwise>(); }

}  // namespace milrun::ops
