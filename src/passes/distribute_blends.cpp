// distribute_blends:
//
//   matmul(x, cache * kept + column * written) -> matmul(x, cache) * kept + matmul(x, column) * written
//
// A decoder whose KV cache is a plain input inserts the new column by such a blend, where `kept` and `written` have one
// weight for each position. That rewrites the whole cache on each call, which costs more than the GEMV that reads it.
// So this multiplies the cache and the column as they are, and applies the weights to whichever small tensor has the
// axis of positions: the result, or `x` if the matmul sums over positions.
#include "passes/patterns.h"

namespace milrun::passes {
namespace {

constexpr int64_t kMostGemvRows = 4;

/// values * weights, where the weights vary only along the last axis.
struct BlendTerm {
  ValueId values;
  ValueId weights;
};

bool is_static_float(const Graph& graph, ValueId id) {
  return graph.type(id).is_static() && is_float(graph.type(id).dtype) && graph.type(id).shape.rank() > 0;
}

/// `shape` is that of the values, and `rank` the most that the weights may have.
std::optional<BlendTerm> as_term(const Graph& graph, ValueId id, const Shape& shape, int64_t positions, int rank) {
  const Op* mul = graph.sole_producer(id, "mul");
  if (mul == nullptr) return std::nullopt;
  for (const auto& [values, weights] : both_orders(*mul)) {
    if (!is_static_float(graph, values) || !is_static_float(graph, weights)) continue;
    const Shape& along = graph.type(weights).shape;
    if (graph.type(values).shape == shape && along.rank() <= rank && along.back() == positions &&
        along.count() == positions) {
      return BlendTerm{values, weights};
    }
  }
  return std::nullopt;
}

/// The cache's term and the column's, if `id` is such a blend, or a reshape of one that keeps the last axis.
std::optional<std::array<BlendTerm, 2>> as_blend(const Graph& graph, ValueId id, int rank) {
  const int64_t positions = graph.type(id).shape.back();
  if (const Op* reshape = graph.sole_producer(id, "reshape")) id = reshape->arg("x");
  const Op* add = graph.sole_producer(id, "add");
  if (add == nullptr || !is_static_float(graph, id) || graph.type(id).shape.back() != positions) return std::nullopt;
  Shape column_shape = graph.type(id).shape;
  column_shape.back() = 1;
  for (const auto& [first, second] : both_orders(*add)) {
    const std::optional<BlendTerm> cache = as_term(graph, first, graph.type(id).shape, positions, rank);
    const std::optional<BlendTerm> column = as_term(graph, second, column_shape, positions, rank);
    if (cache && column) return std::array{*cache, *column};
  }
  return std::nullopt;
}

/// `blended` names the operand that may be a blend, and `plain` the other.
void distribute(Graph& graph, const Op& matmul, const std::string& blended, const std::string& plain) {
  const ValueId other = matmul.arg(plain);
  for (const ValueId id : {matmul.arg(blended), other, matmul.outputs[0]}) {
    if (!is_static_float(graph, id) || graph.type(id).shape.rank() < 2) return;
  }
  const std::optional<double> transpose_x = graph.scalar(matmul, "transpose_x");
  const std::optional<double> transpose_y = graph.scalar(matmul, "transpose_y");
  if (!transpose_x || !transpose_y) return;
  // The positions must be the last axis of both operands, or else of the result.
  const bool sums_positions = *transpose_x == 0 && *transpose_y != 0;
  if (!sums_positions && (blended != "y" || *transpose_y != 0)) return;
  const ir::Type blend_type = graph.type(matmul.arg(blended));
  const ir::Type other_type = graph.type(other);
  const ir::Type result_type = graph.type(matmul.outputs[0]);
  const int64_t rows = other_type.shape[other_type.shape.rank() - (*transpose_x != 0 ? 1 : 2)];
  const auto terms = as_blend(graph, matmul.arg(blended), other_type.shape.rank());
  if (!terms || rows > kMostGemvRows) return;

  const auto weighted = [&](ValueId id, const BlendTerm& term, const ir::Type& type) {
    return graph.add_op(matmul, "mul", {{"x", {id}}, {"y", {term.weights}}}, type);
  };
  const auto multiply = [&](const BlendTerm& term) {
    const int64_t positions = graph.type(term.values).shape.back();
    const auto narrowed = [&](ir::Type type) {
      type.shape.back() = positions;
      return type;
    };
    const ValueId values = graph.add_op(
        matmul, "reshape", {{"x", {term.values}}, {"shape", {add_ints(graph, narrowed(blend_type).shape)}}},
        narrowed(blend_type));
    ValueId factor = sums_positions ? weighted(other, term, other_type) : other;
    if (sums_positions && positions == 1) {
      factor = graph.add_op(
          matmul, "reduce_sum",
          {{"x", {factor}}, {"axes", {add_ints(graph, {-1})}}, {"keep_dims", {graph.add_constant(make_bool(true))}}},
          narrowed(other_type));
    }
    const ValueId result = graph.add_op(matmul, "matmul",
                                        {{blended, {values}},
                                         {plain, {factor}},
                                         {"transpose_x", {matmul.arg("transpose_x")}},
                                         {"transpose_y", {matmul.arg("transpose_y")}}},
                                        sums_positions ? result_type : narrowed(result_type));
    return sums_positions ? result : weighted(result, term, result_type);
  };
  graph.replace(matmul, "add", {{"x", {multiply((*terms)[0])}}, {"y", {multiply((*terms)[1])}}});
}

}  // namespace

void distribute_blends(Graph& graph) {
  graph.for_each_op("matmul", [&](const Op& op) { distribute(graph, op, "x", "y"); });
  graph.for_each_op("matmul", [&](const Op& op) { distribute(graph, op, "y", "x"); });
}

}  // namespace milrun::passes
