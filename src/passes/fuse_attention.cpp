// The passes that turn attention into the one op `attention`, whose kernel never stores the whole matrix of scores.
#include <cmath>
#include <numeric>

#include "kernels/attention.h"
#include "ops/matmul.h"
#include "passes/patterns.h"

namespace milrun::passes {

// fuse_attention: softmax((query * key' + bias) * scale + mask) * value -> attention(...), and the same for
// scaled_dot_product_attention. The op also absorbs the repeated heads before it and a transpose after it.

namespace {

/// The scores before the softmax: (query * key' + bias) * scale + mask.
struct Scores {
  const Op* query_key;
  ValueId bias = kNoValue;
  double scale = 1;
  ValueId mask = kNoValue;
};

bool is_float_matrix(const Graph& graph, ValueId id) {
  return is_float(graph.type(id).dtype) && graph.type(id).shape.rank() >= 2;
}

bool is_plain_matmul(const Graph& graph, const Op& matmul) {
  return graph.scalar(matmul, "transpose_x") && graph.scalar(matmul, "transpose_y") &&
         is_float_matrix(graph, matmul.arg("x")) && is_float_matrix(graph, matmul.arg("y"));
}

/// The scores times `factor`. What was added so far moves in front of the scale as the bias, which frees `mask`. Gives
/// nothing if the scores would no longer have that form.
std::optional<Scores> scale_scores(std::optional<Scores> scores, double factor) {
  if (!scores || !std::isnormal(static_cast<float>(scores->scale * factor))) return std::nullopt;
  if (scores->mask != kNoValue) {
    if (scores->bias != kNoValue || scores->scale != 1) return std::nullopt;
    scores->bias = std::exchange(scores->mask, kNoValue);
  }
  scores->scale *= factor;
  return scores;
}

std::optional<Scores> find_scores(const Graph& graph, ValueId id, int ops_left = 4) {
  const Op* op = graph.producer(id);
  if (op == nullptr || graph.readers(id).size() != 1) return std::nullopt;
  if (op->kind == "matmul") return is_plain_matmul(graph, *op) ? std::optional(Scores{op}) : std::nullopt;
  if (ops_left == 0 || (op->kind != "add" && op->kind != "mul" && op->kind != "real_div")) return std::nullopt;
  for (const auto& [inner, other] : both_orders(*op)) {
    if (!keeps_float_shape(graph, *op, inner)) continue;
    std::optional<Scores> scores = find_scores(graph, inner, ops_left - 1);
    const std::optional<double> factor = graph.scalar(other);
    if (op->kind == "add") {
      scores = scale_scores(scores, 1);
      if (scores) scores->mask = other;
    } else if (factor && (op->kind == "mul" || inner == op->arg("x"))) {
      scores = scale_scores(scores, op->kind == "mul" ? *factor : 1 / *factor);
    } else {
      continue;
    }
    if (scores) return scores;
  }
  return std::nullopt;
}

/// Matches select(cond, fill, scores), which is PyTorch's masked_fill. If the fill is so low that adding a score cannot
/// change it, the same result comes from the mask select(cond, fill, 0).
std::optional<Scores> find_filled_scores(Graph& graph, const Op& select) {
  for (const auto& [filled, kept] : {std::pair{"a", "b"}, {"b", "a"}}) {
    const auto fill = static_cast<float>(graph.scalar(select.arg(filled)).value_or(0));
    if (!(fill <= kernels::kHighestFill) || !keeps_float_shape(graph, select, select.arg(kept))) continue;
    std::optional<Scores> scores = scale_scores(find_scores(graph, select.arg(kept)), 1);
    if (!scores) continue;
    ir::Type type = graph.type(select.arg("cond"));
    type.dtype = DType::kFp32;
    scores->mask = graph.add_op(select, "select",
                                {{"cond", {select.arg("cond")}},
                                 {filled, {graph.add_constant(make_float(fill))}},
                                 {kept, {graph.add_constant(make_float(0))}}},
                                type);
    return scores;
  }
  return std::nullopt;
}

/// The query as [..., positions, features]. It adds a transpose if the matmul read it transposed.
ValueId query_of(Graph& graph, const Op& query_key) {
  if (graph.scalar(query_key, "transpose_x") == 0) return query_key.arg("x");
  ir::Type type = graph.type(query_key.arg("x"));
  const int last = type.shape.rank() - 1;
  Shape perm = type.shape;
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[last - 1], perm[last]);
  std::swap(type.shape[last - 1], type.shape[last]);
  return graph.add_op(query_key, "transpose", {{"x", {query_key.arg("x")}}, {"perm", {add_ints(graph, perm)}}}, type);
}

void fuse_spelled_out(Graph& graph, const Op& last) {
  const Op* softmax = graph.sole_producer(last.arg("x"), "softmax");
  if (softmax == nullptr || !is_plain_matmul(graph, last) || graph.scalar(last, "transpose_x") != 0) return;
  const std::optional<double> axis = graph.scalar(*softmax, "axis");
  if (axis != -1 && axis != graph.type(last.arg("x")).shape.rank() - 1) return;
  const Op* select = graph.sole_producer(softmax->arg("x"), "select");
  const std::optional<Scores> scores =
      select != nullptr ? find_filled_scores(graph, *select) : find_scores(graph, softmax->arg("x"));
  if (!scores) return;
  graph.replace(
      last, "attention",
      {{"query", {query_of(graph, *scores->query_key)}},
       {"key", {scores->query_key->arg("y")}},
       {"key_is_transposed", {graph.add_constant(make_bool(graph.scalar(*scores->query_key, "transpose_y") == 0))}},
       {"value", {last.arg("y")}},
       {"value_is_transposed", {last.arg("transpose_y")}},
       {"bias", {scores->bias}},
       {"scale", {graph.add_constant(make_float(static_cast<float>(scores->scale)))}},
       {"attn_mask", {scores->mask}},
       {"mask_fills", {graph.add_constant(make_bool(select != nullptr))}}});
}

/// Grouped-query attention repeats each head of the keys or values as reshape(tile(expand_dims(x, axis 2))). This makes
/// the op read `x` itself. It keeps the other two values as operands only for their shapes.
void skip_repeated_heads(Graph& graph, const Op& attention, const std::string& operand) {
  const Op* reshape = graph.producer(attention.arg(operand), "reshape");
  const Op* tile = reshape != nullptr ? graph.producer(reshape->arg("x"), "tile") : nullptr;
  const Op* expand = tile != nullptr ? graph.producer(tile->arg("x"), "expand_dims") : nullptr;
  if (expand == nullptr || graph.type(expand->arg("x")).shape.rank() != 4) return;
  const auto axes = graph.ints(expand->arg("axes"));
  if (axes != std::vector{2} && axes != std::vector{-3}) return;
  graph.set_arg(attention, operand + "_tiled", tile->outputs[0]);
  graph.set_arg(attention, operand + "_reshaped", reshape->outputs[0]);
  graph.set_arg(attention, operand, expand->arg("x"));
}

void absorb_result_transpose(Graph& graph, const Op& transpose) {
  const Op* attention = graph.sole_producer(transpose.arg("x"), "attention");
  const std::optional<Shape> perm = perm_of(graph, &transpose);
  if (attention == nullptr || attention->arg("perm") != kNoValue || !perm || perm->back() != perm->rank() - 1) return;
  std::vector<ir::Arg> args = attention->args;
  args.push_back({"perm", {add_ints(graph, *perm)}});
  graph.replace(transpose, "attention", std::move(args));
}

}  // namespace

void fuse_attention(Graph& graph) {
  graph.for_each_op("matmul", [&](const Op& op) { fuse_spelled_out(graph, op); });
  graph.for_each_op("scaled_dot_product_attention", [&](const Op& op) { graph.replace(op, "attention", op.args); });
  graph.for_each_op("attention", [&](const Op& op) {
    skip_repeated_heads(graph, op, "key");
    skip_repeated_heads(graph, op, "value");
  });
  graph.for_each_op("transpose", [&](const Op& op) { absorb_result_transpose(graph, op); });
}

// fuse_einsum_attention: einsum(value, softmax(einsum(key, query))) -> the same with matmuls and transposes, which
// fuse_attention then matches. Programs for the Neural Engine write attention with einsum, on tensors of
// [batch, features, heads, positions].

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

void rewrite_einsum_attention(Graph& graph, const Op& last) {
  if (!is_rank_4_einsum(graph, last)) return;
  const std::vector<ValueId> factors = last.find_arg("values")->values;
  const Op* softmax = graph.sole_producer(factors[1], "softmax");
  if (softmax == nullptr || (graph.scalar(*softmax, "axis") != 1 && graph.scalar(*softmax, "axis") != -3)) return;
  const std::vector<const Op*> path = path_from_einsum(graph, softmax->arg("x"));
  if (path.empty()) return;

  const auto moved = [&](ValueId id, const Shape& perm) {
    ir::Type type = graph.type(id);
    for (int axis = 0; axis < 4; ++axis) type.shape[axis] = graph.type(id).shape[perm[axis]];
    return type;
  };
  const auto transposed = [&](ValueId id, const Shape& perm) {
    if (graph.scalar(id) && graph.type(id).shape.rank() < 4) return id;
    return graph.add_op(last, "transpose", {{"x", {id}}, {"perm", {add_ints(graph, perm)}}}, moved(id, perm));
  };
  const Shape rows_first{0, 2, 3, 1};
  const Shape heads_first{0, 2, 1, 3};
  const auto add_matmul = [&](ValueId x, ValueId y, const Op& einsum) {
    return graph.add_op(
        last, "matmul",
        {{"x", {x}}, {"y", {transposed(y, heads_first)}}, {"transpose_y", {graph.add_constant(make_bool(true))}}},
        moved(einsum.outputs[0], rows_first));
  };
  const std::vector<ValueId> keys_and_query = path.back()->find_arg("values")->values;
  ValueId scores = add_matmul(transposed(keys_and_query[1], rows_first), keys_and_query[0], *path.back());
  for (auto op = std::next(path.rbegin()); op != path.rend(); ++op) {
    scores = graph.add_op(last, (*op)->kind, {{"x", {scores}}, {"y", {transposed((*op)->arg("y"), rows_first)}}},
                          moved((*op)->outputs[0], rows_first));
  }
  const ValueId result =
      add_matmul(graph.add_op(last, "softmax", {{"x", {scores}}}, graph.type(scores)), factors[0], last);
  graph.replace(last, "transpose", {{"x", {result}}, {"perm", {add_ints(graph, {0, 3, 1, 2})}}});
}

}  // namespace

void fuse_einsum_attention(Graph& graph) {
  graph.for_each_op("einsum", [&](const Op& op) { rewrite_einsum_attention(graph, op); });
}

}  // namespace milrun::passes
