// Questions about transposes and slices that several passes ask.
#pragma once

#include "passes/graph.h"

namespace milrun::passes {

/// The order of a transpose's axes, counted from the front; nothing if `op` is null or the order is not a constant one.
std::optional<Shape> perm_of(const Graph& graph, const Op* op);

ValueId add_ints(Graph& graph, const Shape& values);

/// A run of neighbouring positions along one axis, with the other axes whole.
struct AxisSlice {
  ValueId x;
  int axis;
  int64_t first;
  int64_t count;
};

/// Reads a value that `slice_by_index` or `split` gives in that form. The cut axis must have a known size.
std::optional<AxisSlice> as_axis_slice(const Graph& graph, ValueId id);

}  // namespace milrun::passes
