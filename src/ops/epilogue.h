// The operands of a fused epilogue, for the ops that have one. kernels/epilogue.h lists the stages.
#pragma once

#include "core/buffer.h"
#include "kernels/epilogue.h"
#include "ops/op.h"

namespace milrun::ops {

/// The bytes of each kernels::Stage.
inline constexpr Param kStages{"stages", kInt | kOptional};
/// One for each stage that has an operand.
inline constexpr Param kStageOperands{"stage_operands", kFloat | kStrided | kVariadic | kOptional};
/// The scale and the lowest level of an `x` that is known to hold 8-bit levels, as in kernels::Grid.
inline constexpr Param kGrid{"grid", kFloat | kOptional};

std::span<const kernels::Stage> stages_of(const Call& call, ParamName param = kStages.name);
/// Nothing unless the stages are a clamp, a fake quantization, or both.
std::optional<kernels::Clamp> as_clamp(kernels::Arithmetic arithmetic, std::span<const kernels::Stage> stages);
/// The same for the call's stages, if `epilogue` is not null.
std::optional<kernels::Clamp> only_clamp(const Call& call, const kernels::TileCallback* epilogue);
std::optional<kernels::Grid> grid_of_x(const Call& call);

/// With flexible shapes, an operand of a stage can turn out to have another shape than the layer gives.
TensorType with_epilogue(const Call& call, TensorType result);

/// `multiply` fills a tensor of that shape, and calls its second argument for each tile if that is not null. The
/// columns of a tile are the axes from `first_column_axis` on.
void run_with_epilogue(const Call& call, const Shape& shape, int first_column_axis, const TensorRef& out,
                       FunctionRef<void(float*, const kernels::TileCallback*)> multiply);

/// The part of a layer's region rule for the operands of its stages, once the rule has chosen its result.
void need_epilogue_operands(const RegionQuery& query);

/// The stride between neighbouring elements along axes [first, end), if they are evenly spaced.
std::optional<int64_t> even_stride(const TensorRef& tensor, int first, int end);

/// The rows along the last axis. They are copied to `spare` unless they are evenly spaced.
kernels::Matrix rows_of(const Call& call, const TensorRef& tensor, Buffer& spare);

}  // namespace milrun::ops
