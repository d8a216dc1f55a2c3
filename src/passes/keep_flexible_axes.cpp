// coremltools takes it that squeeze leaves an axis of unknown size alone, and builds the rest of the program on that.
// So the axis has to stay on a call where its size is 1.
#include "passes/arithmetic.h"
#include "passes/layout.h"

namespace milrun::passes {

void keep_flexible_axes(Graph& graph) {
  graph.for_each_op("squeeze", [&](const Op& op) {
    const Shape shape = graph.type(op.arg("x")).shape;
    const std::optional<kernels::Axes> named = axes_of(graph, op);
    if (!named) return;
    Shape ones;
    bool names_flexible = false;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if ((*named)[axis] && shape[axis] == 1) ones.push_back(axis);
      names_flexible = names_flexible || ((*named)[axis] && shape[axis] == kUnknownDim);
    }
    // Older versions drop every axis that is named.
    const ir::Type& result = graph.type(op.outputs[0]);
    if (names_flexible && result.has_rank && result.shape.rank() == shape.rank() - ones.rank()) {
      graph.set_arg(op, "axes", add_ints(graph, ones));
    }
  });
}

}  // namespace milrun::passes
