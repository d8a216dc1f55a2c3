// A matmul with its bias and epilogue, which linear layers and convolutions are lowered to.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/lowering/builder.h"
#include "kernels/conv.h"
#include "kernels/epilogue.h"

namespace milrun::backends {

/// All tensors are [batch..., rows, columns], with strides of 0 where they are broadcast.
struct LayerEnd {
  TensorRef result;
  std::optional<TensorRef> bias;
  std::span<const kernels::Stage> stages;
  std::vector<TensorRef> operands;  ///< For the stages that have one, in order.
};

struct MatmulProblem {
  /// [batch..., rows, depth]. With `windows` it is [batch..., input positions, input channels].
  TensorRef a;
  /// [batch..., columns, depth]. With `weight`, only its shape and strides count.
  TensorRef b;
  const DeviceWeight* weight = nullptr;
  bool rounds_weight = false;
  LayerEnd end;
  /// The spatial axes of a convolution.
  std::span<const kernels::ConvAxis> windows;
  /// Whether the factors may be narrowed to fp16.
  bool may_narrow = false;
};

/// Whether the call's declared types round these operands to fp16, and its precision allows that. A layer's
/// result stands for its input, which had the same type before the passes dropped the casts between floats.
bool may_narrow(const ops::Call& call, std::initializer_list<const ops::Operand*> operands);

/// Sets `problem.weight` if the operand is a constant, and returns the operand in either case.
TensorRef stored_factor(StepBuilder& builder, const ops::Operand& operand, MatmulProblem& problem);

void set_layer(LaunchBuilder& launch, Layer& field, const LayerEnd& end);
void set_windows(WindowAxis (&field)[3], std::span<const kernels::ConvAxis> axes);

void launch_matmul(StepBuilder& builder, MatmulProblem problem);

}  // namespace milrun::backends
