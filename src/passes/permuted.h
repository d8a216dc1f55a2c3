// Moves transposes past other ops. A value is *permuted* if it is a transpose that would have to be copied.
#pragma once

#include "passes/graph.h"

namespace milrun::passes {

/// Whether the value is transpose(y, perm) for some y that is at hand. Axes of size 1 may lie anywhere.
bool is_permuted_by(const Graph& graph, ValueId id, const Shape& perm);

/// The y for which the value is transpose(y, perm), after it has been broadcast to that rank. New ops go before
/// `anchor`.
ValueId unpermuted(Graph& graph, const Op& anchor, ValueId id, const Shape& perm);

/// Makes the result of `op` that of transpose(inner, perm).
void replace_by_permuted(Graph& graph, const Op& op, Op inner, const Shape& perm);

/// op(transpose(x)) -> transpose(op(x)), if an operand is permuted and the op can work in any order of axes.
void sink_transposes(Graph& graph, const Op& op);

}  // namespace milrun::passes
