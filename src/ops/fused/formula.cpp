// A chain of element-wise ops, as the pass fuse_elementwise writes it.
#include "ops/lowering.h"

namespace milrun::ops {
namespace {

// formula(inputs, trailing_axes, steps, rank, dtype)
struct Formula {
  static constexpr std::string_view name = "formula";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"inputs", kTensor | kVariadic | kStrided},
                                     {"trailing_axes", kInt},
                                     {"steps", kInt},
                                     {"rank", kInt},
                                     {"dtype", kInt}};

  static std::span<const kernels::FormulaInput> inputs(const Call& call,
                                                       std::span<kernels::FormulaInput, kernels::kMaxInputs> room) {
    const Operands tensors = call.tensors("inputs");
    const std::span<const int32_t> trailing_axes = call.ints("trailing_axes");
    for (size_t i = 0; i < tensors.size(); ++i) room[i] = {&tensors[i], trailing_axes[i]};
    return room.first(tensors.size());
  }

  static Types infer(const Call& call) {
    kernels::FormulaInput room[kernels::kMaxInputs];
    const auto rank = static_cast<int>(call.integer("rank"));
    return {{static_cast<DType>(call.integer("dtype")), broadcast_inputs(inputs(call, room), rank)}};
  }

  static void run(const Call& call, Outputs out) {
    kernels::FormulaInput room[kernels::kMaxInputs];
    const std::span<const int32_t> words = call.ints("steps");
    const std::span steps(reinterpret_cast<const kernels::Step*>(words.data()),
                          words.size_bytes() / sizeof(kernels::Step));
    kernels::run_formula(call.context(), steps, inputs(call, room), out[0]);
  }
};

}  // namespace

Family formula_ops() { return family<Formula>(); }

}  // namespace milrun::ops
