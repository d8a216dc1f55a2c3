// linear, matmul and einsum.
#include <algorithm>

#include "backends/lowering/layer.h"
#include "backends/lowering/rules.h"
#include "ops/epilogue.h"
#include "ops/matmul.h"

namespace milrun::backends {
namespace {

void decline_integers(const ops::Operand& x, const ops::Operand& y) {
  if (!x.is_float() || !y.is_float()) throw Declined{"it multiplies integers"};
}

TensorRef with_unit_axis(TensorRef tensor, int axis) {
  tensor.shape.insert(axis, 1);
  tensor.strides.insert(axis, 0);
  return tensor;
}

TensorRef transposed(TensorRef matrices) {
  std::swap(matrices.shape[matrices.rank() - 2], matrices.shape.back());
  std::swap(matrices.strides[matrices.rank() - 2], matrices.strides.back());
  return matrices;
}

/// The matrices, with the batch axes of `result`.
TensorRef in_batch_of(const TensorRef& result, const TensorRef& matrices) {
  return matrices.broadcast_to(
      result.shape.slice(0, result.rank() - 2).append(matrices.shape.slice(matrices.rank() - 2, matrices.rank())));
}

void lower_linear(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const ops::Operand& x = call.tensor("x");
  const ops::Operand& weight = call.tensor("weight");
  decline_integers(x, weight);
  if (ops::linear_result(call).shape != results[0].shape)
    throw Declined{"an operand of its epilogue is larger than its sums"};
  const auto as_matrices = [](const TensorRef& tensor) {
    return tensor.rank() == 1 ? with_unit_axis(tensor, 0) : tensor;
  };
  MatmulProblem problem{.a = as_matrices(builder.operand(x)), .may_narrow = may_narrow(call, {&weight, &results[0]})};
  LayerEnd& end = problem.end;
  end.result = as_matrices(builder.result(results[0]));
  problem.b = in_batch_of(end.result, stored_factor(builder, weight, problem));
  if (call.has("bias")) end.bias = builder.operand(call.tensor("bias")).broadcast_to(end.result.shape);
  end.stages = ops::stages_of(call);
  const ops::Operands operands = call.tensors(ops::kStageOperands.name);
  for (size_t i = 0; i < operands.size(); ++i)
    end.operands.push_back(builder.operand(operands[i]).broadcast_to(end.result.shape));
  launch_matmul(builder, std::move(problem));
}

void lower_matmul(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const ops::Operand& x = call.tensor("x");
  const ops::Operand& y = call.tensor("y");
  decline_integers(x, y);
  MatmulProblem problem{.may_narrow = may_narrow(call, {&x, &y, &results[0]})};
  TensorRef result = builder.result(results[0]);
  if (y.rank() == 1) result = with_unit_axis(result, result.rank());
  if (x.rank() == 1) result = with_unit_axis(result, result.rank() - 1);
  const auto depth_last = [&](const TensorRef& factor, bool is_already) {
    return in_batch_of(result, factor.rank() == 1 ? with_unit_axis(factor, 0)
                               : is_already       ? factor
                                                  : transposed(factor));
  };
  // Only B can be a stored weight, so a constant on the left gives the transpose of the result.
  const bool is_swapped = x.constant != nullptr && y.constant == nullptr;
  problem.a =
      depth_last(is_swapped ? stored_factor(builder, x, problem) : builder.operand(x), !call.flag("transpose_x"));
  problem.b =
      depth_last(is_swapped ? builder.operand(y) : stored_factor(builder, y, problem), call.flag("transpose_y"));
  if (is_swapped) std::swap(problem.a, problem.b);
  problem.end.result = is_swapped ? transposed(result) : result;
  launch_matmul(builder, std::move(problem));
}

/// nchw,nwhu->nchu, in which each n and h is one matmul.
void lower_einsum(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const ops::Operands values = call.tensors("values");
  TensorRef result = builder.result(results[0]);
  if (result.rank() == 3) result = with_unit_axis(result, 0);
  const Shape& shape = result.shape;
  const int64_t depth = std::max(values[0].shape.back(), values[1].shape[values[1].rank() - 3]);
  const TensorRef x = builder.operand(values[0]).broadcast_to({shape[0], shape[1], shape[2], depth});
  const TensorRef y = builder.operand(values[1]).broadcast_to({shape[0], depth, shape[2], shape[3]});
  launch_matmul(builder, {.a = ops::permuted(x, {0, 2, 1, 3}),
                          .b = ops::permuted(y, {0, 2, 3, 1}),
                          .end = {.result = ops::permuted(result, {0, 2, 1, 3})},
                          .may_narrow = may_narrow(call, {&values[0], &values[1], &results[0]})});
}

}  // namespace

std::span<const Rule> matmul_rules() {
  static constexpr Rule kRules[] = {
      {"einsum", lower_einsum}, {"fused_linear", lower_linear}, {"linear", lower_linear}, {"matmul", lower_matmul}};
  return kRules;
}

}  // namespace milrun::backends
