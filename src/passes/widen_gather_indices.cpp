// coremltools casts a gather's indices to 16 bits to suit the Neural Engine, and Core ML does not let them wrap.
#include "passes/graph.h"

namespace milrun::passes {

void widen_gather_indices(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (!op.kind.starts_with("gather")) return;
    const Op* cast = graph.producer(op.arg("indices"), "cast");
    if (cast == nullptr) return;
    const DType narrow = graph.type(cast->outputs[0]).dtype;
    if (is_integer(narrow) && bits_of(narrow) == 16 && is_integer(graph.type(cast->arg("x")).dtype)) {
      graph.set_arg(op, "indices", cast->arg("x"));
    }
  });
}

}  // namespace milrun::passes
