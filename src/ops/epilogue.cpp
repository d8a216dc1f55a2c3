#include "ops/epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/copy.h"

namespace milrun::ops {
namespace {

const float* dense_copy(const Call& call, const TensorRef& tensor, Buffer& spare) {
  kernels::copy(call.context(), tensor,
                TensorRef::dense(tensor.dtype, tensor.shape, spare.reserve_for<float>(tensor.count())));
  return spare.as<float>();
}

kernels::StageOperand stage_operand(const Call& call, const TensorRef& spread, int first_column_axis, Buffer& spare) {
  const std::optional<int64_t> row_stride = even_stride(spread, 0, first_column_axis);
  const std::optional<int64_t> column_stride = even_stride(spread, first_column_axis, spread.rank());
  if (row_stride && (column_stride == 0 || column_stride == 1))
    return {spread.floats(), *row_stride, column_stride == 1};
  return {dense_copy(call, spread, spare), spread.shape.count(first_column_axis, spread.rank())};
}

}  // namespace

std::span<const kernels::Stage> stages_of(const Call& call, ParamName param) {
  const std::span<const int32_t> words = call.ints(param);
  return {reinterpret_cast<const kernels::Stage*>(words.data()), words.size_bytes() / sizeof(kernels::Stage)};
}

std::optional<kernels::Clamp> as_clamp(kernels::Arithmetic arithmetic, std::span<const kernels::Stage> stages) {
  if (stages.empty()) return std::nullopt;
  kernels::Clamp clamp{-INFINITY, INFINITY};
  if (stages.front().kind == kernels::StageKind::kClamp) {
    clamp = {stages.front().a, stages.front().b};
    stages = stages.subspan(1);
  }
  if (stages.empty()) return clamp;
  const kernels::Stage& quantize = stages.front();
  if (stages.size() > 1 || quantize.kind != kernels::StageKind::kFakeQuantize) return std::nullopt;
  const float inverse = 1 / quantize.a;
  const bool keeps_order = inverse > 0 && std::isfinite(inverse) && clamp.low <= clamp.high;
  if (!keeps_order || !kernels::may_quantize(arithmetic)) return std::nullopt;
  const auto bounded = [&](float level) { return std::clamp(level, quantize.b, quantize.b + 255); };
  return kernels::Clamp{.low = bounded(clamp.low * inverse),
                        .high = bounded(clamp.high * inverse),
                        .inverse_step = inverse,
                        .scale = quantize.d,
                        .level_of_nan = bounded(quantize.c)};
}

std::optional<kernels::Clamp> only_clamp(const Call& call, const kernels::TileCallback* epilogue) {
  return epilogue != nullptr ? as_clamp(call.context().arithmetic, stages_of(call)) : std::nullopt;
}

std::optional<kernels::Grid> grid_of_x(const Call& call) {
  const std::span<const float> numbers = call.floats(kGrid.name);
  return numbers.empty() ? std::nullopt : std::optional(kernels::Grid{numbers[0], numbers[1]});
}

TensorType with_epilogue(const Call& call, TensorType result) {
  const Operands operands = call.tensors(kStageOperands.name);
  for (size_t i = 0; i < operands.size(); ++i) result.shape = broadcast(result.shape, operands[i].shape);
  return result;
}

void run_with_epilogue(const Call& call, const Shape& shape, int first_column_axis, const TensorRef& out,
                       FunctionRef<void(float*, const kernels::TileCallback*)> multiply) {
  const std::span<const kernels::Stage> stages = stages_of(call);
  if (stages.empty()) return multiply(out.floats(), nullptr);
  const Operands tensors = call.tensors(kStageOperands.name);
  std::array<Buffer, kernels::kMaxStages> spares;
  std::array<kernels::StageOperand, kernels::kMaxStages> operands;
  for (size_t i = 0; i < tensors.size(); ++i)
    operands.at(i) = stage_operand(call, tensors[i].broadcast_to(out.shape), first_column_axis, spares.at(i));
  const kernels::Epilogue epilogue{stages, {operands.data(), tensors.size()}};
  const int64_t stride = out.shape.count(first_column_axis, out.rank());
  const auto apply = [&](const kernels::Tile& tile) {
    kernels::apply_epilogue(call.context().arithmetic, epilogue, tile, out.floats(), stride);
  };
  if (shape == out.shape) {
    const kernels::TileCallback callback(apply);
    return multiply(out.floats(), &callback);
  }
  const Buffer smaller(shape.count() * sizeof(float));
  multiply(smaller.as<float>(), nullptr);
  kernels::copy(call.context(), TensorRef::dense(out.dtype, shape, smaller.data()).broadcast_to(out.shape), out);
  apply({0, out.count() / stride, 0, stride});
}

void need_epilogue_operands(const RegionQuery& query) {
  const Operands operands = query.call.tensors(kStageOperands.name);
  for (size_t i = 0; i < operands.size(); ++i) {
    const Shape& shape = operands[i].shape;
    query.need(query.call.slot(kStageOperands.name) + i, project(query.region.result, shape),
               project(query.wanted(), shape));
  }
}

std::optional<int64_t> even_stride(const TensorRef& tensor, int first, int end) {
  int64_t stride = 0;
  int64_t count = 1;
  for (int axis = end - 1; axis >= first; --axis) {
    if (tensor.shape[axis] == 1) continue;
    if (count == 1) stride = tensor.strides[axis];
    if (tensor.strides[axis] != stride * count) return std::nullopt;
    count *= tensor.shape[axis];
  }
  return stride;
}

kernels::Matrix rows_of(const Call& call, const TensorRef& tensor, Buffer& spare) {
  const int64_t length = tensor.shape.back();
  if (tensor.is_dense() || tensor.count() == 0) return kernels::Matrix::row_major(tensor.floats(), length);
  const std::optional<int64_t> stride = even_stride(tensor, 0, tensor.rank() - 1);
  if (stride >= length) return kernels::Matrix::row_major(tensor.floats(), *stride);
  return kernels::Matrix::row_major(dense_copy(call, tensor, spare), length);
}

}  // namespace milrun::ops
