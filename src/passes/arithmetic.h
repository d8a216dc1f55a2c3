// Questions about arithmetic ops that several passes ask.
#pragma once

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/reduce.h"
#include "passes/graph.h"

namespace milrun::passes {

/// The operands of a binary op, as they are and swapped.
std::array<std::pair<ValueId, ValueId>, 2> both_orders(const Op& op);

/// Whether `x` and the op's result are floats of one known rank, so that no scalar on the way has added axes.
bool keeps_float_shape(const Graph& graph, const Op& op, ValueId x);

/// The operand 'axes' of a reduction or a norm, if it is constant.
std::optional<kernels::Axes> axes_of(const Graph& graph, const Op& op);

/// x * scale + shift, with finite constants.
struct ScaleAndShift {
  ValueId x;
  /// Of both constants, with the rank of `x`.
  Shape shape;
  /// Either is empty if the op has none.
  std::vector<float> scale;
  std::vector<float> shift;
};

/// Reads a `batch_norm`, or a `mul` or an `add` with a constant of at most `max_size` elements, in that form.
std::optional<ScaleAndShift> as_scale_and_shift(const Graph& graph, const Op& op, int64_t max_size);

}  // namespace milrun::passes
