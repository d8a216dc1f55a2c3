// The passes that turn attention into the one op `attention`, whose kernel never stores the whole matrix of scores.
#include <cmath>
#include <numeric>

#include "ops/matmul.h"
#include "passes/patterns.h"

namespace milrun::passes {

// fuse_attention: softmax((query * key' + bias) * scale + mask) * value -> attention(...), and the same for
// scaled_dot_product_attention. Either matmul may be written transposed. The op also absorbs the repeated heads and the
// scalar factors before it, and a transpose after it.

namespace {

/// The scores before the softmax: (query * key' + bias) * scale + mask.
struct Scores {
  const Op* query_key;
  ValueId bias = kNoValue;
  double scale = 1;
  ValueId mask = kNoValue;
  /// If set, it takes the place of `mask`: this op puts `fill` where its operand `filled` says.
  const Op* select = nullptr;
  std::string filled;
  double fill = 0;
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
  scores->fill *= factor;
  if (scores->mask != kNoValue) {
    if (scores->bias != kNoValue || scores->scale != 1) return std::nullopt;
    scores->bias = std::exchange(scores->mask, kNoValue);
  }
  scores->scale *= factor;
  return scores;
}

std::optional<Scores> find_scores(const Graph& graph, ValueId id, int ops_left = 5);

/// Matches select(cond, fill, scores), which is PyTorch's masked_fill.
std::optional<Scores> find_filled_scores(const Graph& graph, const Op& select, int ops_left) {
  for (const auto& [filled, kept] : {std::pair{"a", "b"}, {"b", "a"}}) {
    const std::optional<double> fill = graph.scalar(select.arg(filled));
    if (!fill || !keeps_float_shape(graph, select, select.arg(kept))) continue;
    std::optional<Scores> scores = scale_scores(find_scores(graph, select.arg(kept), ops_left), 1);
    if (!scores || scores->select != nullptr) continue;
    scores->select = &select;
    scores->filled = filled;
    scores->fill = *fill;
    return scores;
  }
  return std::nullopt;
}

std::optional<Scores> find_scores(const Graph& graph, ValueId id, int ops_left) {
  const Op* op = graph.producer(id);
  if (op == nullptr || graph.readers(id).size() != 1) return std::nullopt;
  if (op->kind == "matmul") return is_plain_matmul(graph, *op) ? std::optional(Scores{op}) : std::nullopt;
  if (ops_left == 0 || !is_one_of(*op, {"add", "mul", "real_div", "select"})) return std::nullopt;
  if (op->kind == "select") return find_filled_scores(graph, *op, ops_left - 1);
  for (const auto& [inner, other] : both_orders(*op)) {
    if (!keeps_float_shape(graph, *op, inner)) continue;
    std::optional<Scores> scores = find_scores(graph, inner, ops_left - 1);
    const std::optional<double> factor = graph.scalar(other);
    if (op->kind == "add" && scores && scores->select == nullptr) {
      scores = scale_scores(scores, 1);
      if (scores) scores->mask = other;
    } else if (factor && (op->kind == "mul" || (op->kind == "real_div" && inner == op->arg("x")))) {
      scores = scale_scores(scores, op->kind == "mul" ? *factor : 1 / *factor);
    } else {
      continue;
    }
    if (scores) return scores;
  }
  return std::nullopt;
}

/// select(cond, fill, 0), for a kernel that puts the negative values of such a mask in the place of their scores.
ValueId add_fill_mask(Graph& graph, const Scores& scores) {
  const Op& select = *scores.select;
  ir::Type type = graph.type(select.arg("cond"));
  type.dtype = DType::kFp32;
  return graph.add_op(select, "select",
                      {{"cond", {select.arg("cond")}},
                       {scores.filled, {graph.add_constant(make_float(static_cast<float>(scores.fill)))}},
                       {scores.filled == "a" ? "b" : "a", {graph.add_constant(make_float(0))}}},
                      type);
}

/// The order of `rank` axes in which `axis` and the next have changed places.
Shape exchanging(int rank, int axis) {
  Shape perm = Shape::filled(rank, 0);
  std::iota(perm.begin(), perm.end(), 0);
  if (axis >= 0) std::swap(perm[axis], perm[axis + 1]);
  return perm;
}

ValueId add_matrix_transpose(Graph& graph, const Op& anchor, ValueId id) {
  if (id == kNoValue) return id;
  ir::Type type = graph.type(id);
  const int rank = type.shape.rank();
  std::swap(type.shape[rank - 2], type.shape[rank - 1]);
  return graph.add_op(anchor, "transpose", {{"x", {id}}, {"perm", {add_ints(graph, exchanging(rank, rank - 2))}}},
                      type);
}

/// An operand of a matmul.
struct Factor {
  ValueId id;
  bool is_summed_along_rows;  ///< The matmul sums over its last axis, and not over the one before.
};

Factor factor_of(const Graph& graph, const Op& matmul, bool is_x) {
  return {matmul.arg(is_x ? "x" : "y"), (graph.scalar(matmul, is_x ? "transpose_x" : "transpose_y") == 0) == is_x};
}

/// Moves a scalar factor of the query or the key into the scale, which saves a pass over that operand.
void absorb_scalar_factor(const Graph& graph, ValueId& operand, Scores& scores) {
  const Op* mul = graph.sole_producer(operand, "mul");
  if (mul == nullptr || scores.bias != kNoValue) return;
  for (const auto& [inner, other] : both_orders(*mul)) {
    const double scale = scores.scale * graph.scalar(other).value_or(0);
    if (!std::isnormal(static_cast<float>(scale)) || !keeps_float_shape(graph, *mul, inner)) continue;
    operand = inner;
    scores.scale = scale;
    return;
  }
}

/// Makes `last` the transpose of attention's result. The result keeps the heads of each query together, so that a
/// reshape which joins them needs no copy once the channels are last.
void replace_by_transposed_attention(Graph& graph, const Op& last, std::vector<ir::Arg> args) {
  ir::Type type = graph.type(last.outputs[0]);
  const int rank = type.shape.rank();
  const Shape inner = exchanging(rank, rank - 3);
  std::swap(type.shape[rank - 2], type.shape[rank - 1]);
  if (rank > 2) std::swap(type.shape[rank - 3], type.shape[rank - 2]);
  args.push_back({"perm", {add_ints(graph, inner)}});
  const ValueId result = graph.add_op(last, "attention", std::move(args), type);
  Shape outer = inner;
  std::swap(outer[rank - 2], outer[rank - 1]);
  graph.replace(last, "transpose", {{"x", {result}}, {"perm", {add_ints(graph, outer)}}});
}

/// Returns false unless the operand of `last` that `is_x` chooses is a softmax of scores.
bool fuse_spelled_out(Graph& graph, const Op& last, bool is_x) {
  const Factor weights = factor_of(graph, last, is_x);
  const Op* softmax = graph.sole_producer(weights.id, "softmax");
  if (softmax == nullptr || !is_plain_matmul(graph, last) || !is_float_matrix(graph, last.outputs[0])) return false;
  const bool has_query_rows = weights.is_summed_along_rows;
  const int summed = has_query_rows ? -1 : -2;
  const std::optional<double> axis = graph.scalar(*softmax, "axis");
  if (axis != summed && axis != graph.type(weights.id).shape.rank() + summed) return false;
  std::optional<Scores> scores = find_scores(graph, softmax->arg("x"));
  if (!scores) return false;
  const bool fills = scores->select != nullptr;
  if (fills && !(scores->fill <= -1)) return false;
  for (const ValueId id : {scores->bias, fills ? scores->select->arg("cond") : scores->mask}) {
    if (!has_query_rows && id != kNoValue && graph.type(id).shape.rank() < 2) return false;
  }
  if (fills) scores->mask = add_fill_mask(graph, *scores);
  if (!has_query_rows) {
    scores->bias = add_matrix_transpose(graph, last, scores->bias);
    scores->mask = add_matrix_transpose(graph, last, scores->mask);
  }
  Factor query = factor_of(graph, *scores->query_key, has_query_rows);
  Factor key = factor_of(graph, *scores->query_key, !has_query_rows);
  const Factor value = factor_of(graph, last, !is_x);
  absorb_scalar_factor(graph, query.id, *scores);
  absorb_scalar_factor(graph, key.id, *scores);
  std::vector<ir::Arg> args{
      {"query", {query.is_summed_along_rows ? query.id : add_matrix_transpose(graph, *scores->query_key, query.id)}},
      {"key", {key.id}},
      {"key_is_transposed", {graph.add_constant(make_bool(!key.is_summed_along_rows))}},
      {"value", {value.id}},
      {"value_is_transposed", {graph.add_constant(make_bool(value.is_summed_along_rows))}},
      {"bias", {scores->bias}},
      {"scale", {graph.add_constant(make_float(static_cast<float>(scores->scale)))}},
      {"attn_mask", {scores->mask}},
      {"mask_fills", {graph.add_constant(make_bool(fills))}}};
  if (is_x) {
    graph.replace(last, "attention", std::move(args));
  } else {
    replace_by_transposed_attention(graph, last, std::move(args));
  }
  return true;
}

/// Gives a mask for scores of shape `split` the first axis that they have once their first two are joined.
ValueId join_first_axes(Graph& graph, const Op& anchor, ValueId mask, const Shape& split) {
  ir::Type type = graph.type(mask);
  const auto reshape = [&] {
    mask = graph.add_op(anchor, "reshape", {{"x", {mask}}, {"shape", {add_ints(graph, type.shape)}}}, type);
  };
  while (type.shape.rank() < split.rank()) type.shape.insert(0, 1);
  if (const int64_t count = type.shape.count(0, 2); count != 1 && count != split.count(0, 2)) {
    reshape();
    Shape reps = Shape::filled(split.rank(), 1);
    for (const int axis : {0, 1}) reps[axis] = split[axis] / std::exchange(type.shape[axis], split[axis]);
    mask = graph.add_op(anchor, "tile", {{"x", {mask}}, {"reps", {add_ints(graph, reps)}}}, type);
  }
  type.shape[1] *= type.shape[0];
  type.shape.erase(0);
  reshape();
  return mask;
}

/// reshape(reshape(scores) + mask) -> scores + reshape(mask), where the reshapes split the first axis and join it
/// again. That is how a mask is added for each window of an image, or for all heads of a sequence.
void add_mask_without_reshapes(Graph& graph, const Op& softmax) {
  const Op* outer = graph.sole_producer(softmax.arg("x"), "reshape");
  const Op* add = outer != nullptr ? graph.sole_producer(outer->arg("x"), "add") : nullptr;
  if (add == nullptr) return;
  const Shape joined = graph.type(outer->outputs[0]).shape;
  const Shape split = graph.type(add->outputs[0]).shape;
  if (joined.rank() < 3 || !joined.is_static() || joined.count() == 0 || joined.count() > INT32_MAX ||
      split.rank() != joined.rank() + 1 || !split.is_static() ||
      split.slice(2, split.rank()) != joined.slice(1, joined.rank()))
    return;
  for (const auto& [inner, mask] : both_orders(*add)) {
    const Op* reshape = graph.sole_producer(inner, "reshape");
    if (reshape == nullptr || graph.type(inner).shape != split || graph.type(reshape->arg("x")).shape != joined ||
        !graph.type(mask).is_static() || !find_scores(graph, reshape->arg("x")))
      continue;
    graph.replace(*outer, "add", {{"x", {reshape->arg("x")}}, {"y", {join_first_axes(graph, *outer, mask, split)}}});
    return;
  }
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
  graph.for_each_op("softmax", [&](const Op& op) { add_mask_without_reshapes(graph, op); });
  graph.for_each_op("matmul", [&](const Op& op) {
    if (!fuse_spelled_out(graph, op, true)) fuse_spelled_out(graph, op, false);
  });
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
