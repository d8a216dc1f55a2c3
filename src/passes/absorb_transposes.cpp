// A transpose that keeps the last axis is a free view, and one that moves it is a copy. This joins transposes that
// follow each other, and lets a matmul take the copying part of those that feed it.
#include <algorithm>

#include "passes/layout.h"

namespace milrun::passes {
namespace {

void join_with_source(Graph& graph, const Op& op) {
  std::optional<Shape> perm = perm_of(graph, &op);
  if (!perm) return;
  const Op* source = graph.producer(op.arg("x"));
  if (const std::optional<Shape> earlier = perm_of(graph, source)) {
    for (int64_t& axis : *perm) axis = (*earlier)[axis];
    graph.replace(op, "transpose", {{"x", {source->arg("x")}}, {"perm", {add_ints(graph, *perm)}}});
  }
  if (std::ranges::is_sorted(*perm)) graph.forward(op.outputs[0], op.arg("x"));
}

void absorb(Graph& graph, const Op& matmul, std::string_view operand, std::string_view flag) {
  const Op* transpose = graph.producer(matmul.arg(operand));
  std::optional<Shape> perm = perm_of(graph, transpose);
  const std::optional<double> is_transposed = graph.scalar(matmul, flag, 0);
  if (!perm || !is_transposed || perm->rank() < 2) return;
  const int last = perm->rank() - 1;
  if ((*perm)[last - 1] != last) return;
  ir::Type type = graph.type(transpose->outputs[0]);
  std::swap((*perm)[last - 1], (*perm)[last]);
  std::swap(type.shape[last - 1], type.shape[last]);
  ValueId source = transpose->arg("x");
  if (!std::ranges::is_sorted(*perm))
    source = graph.add_op(matmul, "transpose", {{"x", {source}}, {"perm", {add_ints(graph, *perm)}}}, type);
  graph.set_arg(matmul, operand, source);
  graph.set_arg(matmul, flag, graph.add_constant(make_bool(*is_transposed == 0)));
}

}  // namespace

void absorb_transposes(Graph& graph) {
  graph.for_each_op("transpose", [&](const Op& op) { join_with_source(graph, op); });
  graph.for_each_op("matmul", [&](const Op& op) {
    absorb(graph, op, "x", "transpose_x");
    absorb(graph, op, "y", "transpose_y");
  });
}

}  // namespace milrun::passes
