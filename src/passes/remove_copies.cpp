// Removes ops that leave every word as it is: identities, casts between float types, and reshapes to the same shape.
#include "passes/graph.h"

namespace milrun::passes {
namespace {

bool changes_nothing(const Graph& graph, const Op& op) {
  if (op.kind == "identity") return true;
  if (op.kind != "cast" && op.kind != "reshape") return false;
  const ir::Type& from = graph.type(op.arg("x"));
  const ir::Type& to = graph.type(op.outputs[0]);
  if (op.kind == "cast") return from.dtype == to.dtype || (is_float(from.dtype) && is_float(to.dtype));
  return from.is_static() && to.is_static() && from.shape == to.shape;
}

}  // namespace

void remove_copies(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (changes_nothing(graph, op)) graph.forward(op.outputs[0], op.arg("x"));
  });
}

}  // namespace milrun::passes
