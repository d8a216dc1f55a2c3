// A program changes a state by reading all of it, working out a new whole and writing that back. This finds the changes
// that touch only a few rows, as a token does in an attention cache.
#include <algorithm>

#include "passes/arithmetic.h"
#include "passes/layout.h"

namespace milrun::passes {
namespace {

/// Whether `id` holds what the state does just before `write`.
bool is_current(const Graph& graph, ValueId id, const Op& write) {
  const Op* read = graph.producer(id, "read_state");
  return read != nullptr && read->arg("input") == write.arg("input") &&
         graph.is_unchanged_between(write.arg("input"), *read, write);
}

void write_slice(Graph& graph, const Op& write, const Op& update) {
  if (!is_current(graph, update.arg("x"), write)) return;
  Op fused = update;
  fused.remove_arg("x");
  fused.set_arg("input", write.arg("input"));
  graph.replace(write, "write_state_slice", fused.args);
}

bool scale_rows(Graph& graph, const Op& write, ValueId factors) {
  const ir::Type& type = graph.type(factors);
  const Shape& state = graph.type(write.arg("input")).shape;
  if (!type.is_static() || type.shape.rank() < 2 || type.shape.back() != 1 || broadcast(type.shape, state) != state)
    return false;
  // Factors of the form 1 - x mark the rows to clear. Any others would touch every row, and be slower here.
  const Op* complement = graph.producer(factors, "sub");
  if (complement == nullptr || graph.scalar(complement->arg("x")) != 1) return false;
  graph.replace(write, "scale_state_rows", {{"input", {write.arg("input")}}, {"factors", {factors}}});
  return true;
}

bool is_one_hot(const Graph& graph, ValueId id) {
  if (const Op* cast = graph.producer(id, "cast")) id = cast->arg("x");
  const Op* one_hot = graph.producer(id, "one_hot");
  return graph.producer(id, "equal") != nullptr || (one_hot != nullptr && graph.scalar(*one_hot, "off_value", 0) == 0);
}

/// transpose(reshape(one_hot' * values)), where the reshape keeps the first axis and the transpose the last.
bool add_to_slots(Graph& graph, const Op& write, ValueId addend) {
  const Op* transpose = graph.sole_producer(addend, "transpose");
  const std::optional<Shape> perm = perm_of(graph, transpose);
  const Op* reshape = perm ? graph.sole_producer(transpose->arg("x"), "reshape") : nullptr;
  const Op* matmul = reshape != nullptr ? graph.sole_producer(reshape->arg("x"), "matmul") : nullptr;
  if (matmul == nullptr || graph.scalar(*matmul, "transpose_x", 0) != 1 || graph.scalar(*matmul, "transpose_y", 0) != 0)
    return false;
  const ir::Type& weights = graph.type(matmul->arg("x"));
  const ir::Type& values = graph.type(matmul->arg("y"));
  if (!is_one_hot(graph, matmul->arg("x")) || !weights.is_static() || !values.is_static() ||
      weights.shape.rank() != 2 || values.shape.rank() != 2)
    return false;
  if (graph.type(addend).shape != graph.type(write.arg("input")).shape || perm->back() != perm->rank() - 1 ||
      graph.type(reshape->outputs[0]).shape[0] != weights.shape[1])
    return false;
  Shape inverse = *perm;
  for (int axis = 0; axis < perm->rank(); ++axis) inverse[(*perm)[axis]] = axis;
  const Shape& state = graph.type(write.arg("input")).shape;
  if (state[inverse[0]] != weights.shape[1] || state.count() != checked_mul(weights.shape[1], values.shape[1]) ||
      weights.shape[0] != values.shape[0])
    return false;
  if (!is_float(weights.dtype) || !is_float(values.dtype)) return false;
  graph.replace(write, "add_to_state_slots",
                {{"input", {write.arg("input")}},
                 {"weights", {matmul->arg("x")}},
                 {"values", {matmul->arg("y")}},
                 {"perm", {add_ints(graph, inverse)}}});
  return true;
}

}  // namespace

void write_state_in_place(Graph& graph) {
  graph.for_each_op("write_state", [&](const Op& write) {
    const Op* change = graph.producer(write.arg("data"));
    const ir::Type& state = graph.type(write.arg("input"));
    if (change == nullptr || graph.readers(write.arg("data")).size() != 1 || !state.is_static() ||
        state.shape.count() == 0)
      return;
    if (change->kind == "slice_update") {
      write_slice(graph, write, *change);
      return;
    }
    if ((change->kind != "mul" && change->kind != "add") || !is_float(state.dtype) || state.shape.rank() < 2) return;
    for (const auto& [old, other] : both_orders(*change)) {
      if (is_current(graph, old, write) && (change->kind == "mul" ? scale_rows : add_to_slots)(graph, write, other))
        return;
    }
  });
}

}  // namespace milrun::passes
