// Convolutions keep MIL's order of axes. A filter is then a row of B as it is stored, and neighbouring threads read
// neighbouring positions. Each image and group is one matmul, with a row for each position.
#include "ops/conv.h"

#include "backends/lowering/elementwise.h"
#include "backends/lowering/layer.h"
#include "backends/lowering/rules.h"
#include "ops/epilogue.h"

namespace milrun::backends {
namespace {

/// [images, channels, spatial...] as [images, groups, positions, channels of a group].
TensorRef by_group(StepBuilder& builder, TensorRef images, int64_t groups) {
  if (!ops::even_stride(images, 2, images.rank())) {
    const TensorRef dense = builder.scratch(images.shape);
    launch_copy(builder, std::exchange(images, dense), dense);
  }
  const int64_t channels = images.shape[1] / groups;
  return {
      {images.dtype, {images.shape[0], groups, images.shape.count(2, images.rank()), channels}},
      {images.strides[0], channels * images.strides[1], *ops::even_stride(images, 2, images.rank()), images.strides[1]},
      images.data};
}

std::span<const kernels::ConvAxis> spatial_axes(const ops::Call& call, const kernels::Convolution& conv) {
  return std::span(conv.axes).last(call.shape("x").rank() - 2);
}

LayerEnd end_of(StepBuilder& builder, const ops::Call& call, const kernels::Convolution& conv,
                const ops::Operand& result) {
  if (ops::convolution_result(call, conv).shape != result.shape)
    throw Declined{"an operand of its epilogue is larger than its sums"};
  LayerEnd end{.result = by_group(builder, builder.result(result), conv.groups), .stages = ops::stages_of(call)};
  if (call.has("bias")) end.bias = {end.result, {0, conv.outputs, 0, 1}, builder.operand(call.tensor("bias")).data};
  const ops::Operands operands = call.tensors(ops::kStageOperands.name);
  for (size_t i = 0; i < operands.size(); ++i)
    end.operands.push_back(by_group(builder, builder.operand(operands[i]).broadcast_to(result.shape), conv.groups));
  return end;
}

/// Only the shape and the strides of B are left to set, and the end.
MatmulProblem factors_of(StepBuilder& builder, const ops::Call& call, int64_t groups, const ops::Operand& result) {
  const ops::Operand& x = call.tensor("x");
  const ops::Operand& weight = call.tensor("weight");
  MatmulProblem problem{.a = by_group(builder, builder.operand(x), groups),
                        .may_narrow = may_narrow(call, {&weight, &result})};
  problem.b = stored_factor(builder, weight, problem);
  return problem;
}

void lower_conv(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const kernels::Convolution conv = ops::convolution_of(call, false);
  MatmulProblem problem = factors_of(builder, call, conv.groups, results[0]);
  const int64_t depth = conv.inputs * conv.taps();
  problem.b.shape = {conv.batch, conv.groups, conv.outputs, depth};
  problem.b.strides = {0, conv.outputs * depth, depth, 1};
  problem.end = end_of(builder, call, conv, results[0]);
  // Small groups need the direct kernel, which only reads windows.
  if (!conv.is_pointwise() || (conv.groups > 1 && conv.inputs < 8)) problem.windows = spatial_axes(call, conv);
  launch_matmul(builder, std::move(problem));
}

/// A GEMM multiplies each input position by every tap, so no work goes into the zeros between strides.
void lower_conv_transpose(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const kernels::Convolution conv = ops::convolution_of(call, true);
  MatmulProblem problem = factors_of(builder, call, conv.groups, results[0]);
  const int64_t taps = conv.outputs * conv.taps();
  problem.b.shape = {conv.batch, conv.groups, taps, conv.inputs};
  problem.b.strides = {0, conv.inputs * taps, 1, taps};
  const TensorRef columns =
      by_group(builder, builder.scratch({conv.batch, conv.groups * taps, conv.input_size()}), conv.groups);
  problem.end.result = columns;
  launch_matmul(builder, std::move(problem));

  Launcher<Col2imParams> launch(builder, KernelName::kCol2im);
  Col2imParams& params = launch.params;
  set_layer(launch, params.layer, end_of(builder, call, conv, results[0]));
  launch.read(params.columns, columns);
  params.count = results[0].count();
  params.positions = divisor_of(conv.output_size());
  params.channels = divisor_of(conv.outputs);
  set_windows(params.windows, spatial_axes(call, conv));
  launch.finish_each(params.count, 3 * conv.taps());
}

}  // namespace

std::span<const Rule> conv_rules() {
  static constexpr Rule kRules[] = {
      {"conv", lower_conv}, {"conv_transpose", lower_conv_transpose}, {"fused_conv", lower_conv}};
  return kRules;
}

}  // namespace milrun::backends
