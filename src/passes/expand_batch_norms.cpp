// Writes a batch norm that nothing has absorbed as a product and a sum, which can then join an element-wise chain.
#include "passes/arithmetic.h"

namespace milrun::passes {

void expand_batch_norms(Graph& graph) {
  constexpr int64_t kMaxChannels = 32768;
  graph.for_each_op("batch_norm", [&](const Op& op) {
    if (graph.budget().to_rewrite <= 0) return;
    const std::optional<ScaleAndShift> norm = as_scale_and_shift(graph, op, kMaxChannels);
    if (!norm) return;
    graph.budget().to_rewrite -= 2 * norm->shape.count();
    const ValueId scale = graph.add_constant(make_floats(norm->shape, norm->scale));
    const ValueId shift = graph.add_constant(make_floats(norm->shape, norm->shift));
    const ValueId scaled = graph.add_op(op, "mul", {{"x", {norm->x}}, {"y", {scale}}}, graph.type(op.outputs[0]));
    graph.replace(op, "add", {{"x", {scaled}}, {"y", {shift}}});
  });
}

}  // namespace milrun::passes
