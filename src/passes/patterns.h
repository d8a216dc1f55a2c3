// Small matchers that several passes share: for arithmetic ops, transposes and slices.
#pragma once

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/reduce.h"
#include "passes/graph.h"

namespace milrun::passes {

/// (x, y) and (y, x) of a binary op, for matching a commutative op either way round.
std::array<std::pair<ValueId, ValueId>, 2> both_orders(const Op& op);

/// Whether `x` is a float with the same known rank as the op's result. A constant of one element can still add axes by
/// broadcasting, and a fusion that took it for a scalar would lose them.
bool keeps_float_shape(const Graph& graph, const Op& op, ValueId x);

/// The operand 'axes' of a reduction or a norm, if it is constant.
std::optional<kernels::Axes> axes_of(const Graph& graph, const Op& op);

/// x * scale + shift, with finite constants.
struct ScaleAndShift {
  ValueId x;
  /// The shape of both constants, with the rank of `x`.
  Shape shape;
  /// Either is empty if the op has none.
  std::vector<float> scale;
  std::vector<float> shift;
};

/// Reads a `batch_norm`, or a `mul` or an `add` with a constant of at most `max_size` elements, in that form.
std::optional<ScaleAndShift> as_scale_and_shift(const Graph& graph, const Op& op, int64_t max_size);

/// The order of a transpose's axes, counted from the front; nothing if `op` is null or the order is not a constant one.
std::optional<Shape> perm_of(const Graph& graph, const Op* op);

/// Adds a constant int32 vector.
ValueId add_ints(Graph& graph, const Shape& values);

/// A run of neighbouring positions along one axis, with the other axes whole.
struct AxisSlice {
  ValueId x;
  int axis;
  int64_t first;
  int64_t count;
};

/// Reads a value that `slice_by_index` or `split` gives in that form. The sliced axis must have a known size.
std::optional<AxisSlice> as_axis_slice(const Graph& graph, ValueId id);

}  // namespace milrun::passes
