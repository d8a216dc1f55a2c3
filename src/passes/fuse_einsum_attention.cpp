// Programs for the Neural Engine spell attention with einsum, on [batch, features, heads, positions] tensors. This
// writes it with matmul and transposes, which the passes after it fuse.
#include "ops/products.h"
#include "passes/arithmetic.h"
#include "passes/layout.h"

namespace milrun::passes {
namespace {

bool is_rank_4_einsum(const Graph& graph, const Op& op) {
  if (op.kind != "einsum") return false;
  const std::vector<ValueId>& values = op.find_arg("values")->values;
  const auto equation = graph.text(op.arg("equation"));
  if (values.size() != 2 || !equation || ops::canonical_equation(*equation) != "abcd,adce->abce") return false;
  const Shape& x = graph.type(values[0]).shape;
  const Shape& y = graph.type(values[1]).shape;
  // Unlike matmul, einsum may broadcast the axis that it sums over.
  return x.rank() == 4 && y.rank() == 4 && x[3] == y[1] && x[3] != kUnknownDim &&
         graph.type(op.outputs[0]).shape.rank() == 4;
}

/// The scales and masks between an einsum and `id`, last first, and then the einsum; none if there is no such path.
std::vector<const Op*> path_from_einsum(const Graph& graph, ValueId id) {
  constexpr size_t kLongest = 4;
  std::vector<const Op*> path;
  while (path.size() < kLongest && graph.producer(id) != nullptr && graph.readers(id).size() == 1) {
    const Op& op = *path.emplace_back(graph.producer(id));
    if (is_rank_4_einsum(graph, op)) return path;
    if ((op.kind != "mul" && op.kind != "add") || !keeps_float_shape(graph, op, op.arg("x"))) break;
    if (!graph.scalar(op.arg("y")) && graph.type(op.arg("y")).shape.rank() != 4) break;
    id = op.arg("x");
  }
  return {};
}

void rewrite(Graph& graph, const Op& last) {
  if (!is_rank_4_einsum(graph, last)) return;
  const std::vector<ValueId> factors = last.find_arg("values")->values;
  const Op* softmax = graph.sole_producer(factors[1], "softmax");
  if (softmax == nullptr || (graph.scalar(*softmax, "axis", -1) != 1 && graph.scalar(*softmax, "axis", -1) != -3))
    return;
  const std::vector<const Op*> path = path_from_einsum(graph, softmax->arg("x"));
  if (path.empty()) return;

  const auto moved = [&](ValueId id, const Shape& perm) {
    ir::Type type = graph.type(id);
    for (int axis = 0; axis < 4; ++axis) type.shape[axis] = graph.type(id).shape[perm[axis]];
    return type;
  };
  const auto transposed = [&](ValueId id, const Shape& perm) {
    return graph.scalar(id) && graph.type(id).shape.rank() < 4
               ? id
               : graph.add_op(last, "transpose", {{"x", {id}}, {"perm", {add_ints(graph, perm)}}}, moved(id, perm));
  };
  const Shape rows_first{0, 2, 3, 1};
  const Shape heads_first{0, 2, 1, 3};
  const auto product = [&](ValueId x, ValueId y, const Op& einsum) {
    return graph.add_op(
        last, "matmul",
        {{"x", {x}}, {"y", {transposed(y, heads_first)}}, {"transpose_y", {graph.add_constant(make_bool(true))}}},
        moved(einsum.outputs[0], rows_first));
  };
  const std::vector<ValueId> keys_and_query = path.back()->find_arg("values")->values;
  ValueId scores = product(transposed(keys_and_query[1], rows_first), keys_and_query[0], *path.back());
  for (auto op = std::next(path.rbegin()); op != path.rend(); ++op) {
    scores = graph.add_op(last, (*op)->kind, {{"x", {scores}}, {"y", {transposed((*op)->arg("y"), rows_first)}}},
                          moved((*op)->outputs[0], rows_first));
  }
  const ValueId result =
      product(graph.add_op(last, "softmax", {{"x", {scores}}}, graph.type(scores)), factors[0], last);
  graph.replace(last, "transpose", {{"x", {result}}, {"perm", {add_ints(graph, {0, 3, 1, 2})}}});
}

}  // namespace

void fuse_einsum_attention(Graph& graph) {
  graph.for_each_op("einsum", [&](const Op& op) { rewrite(graph, op); });
}

}  // namespace milrun::passes
