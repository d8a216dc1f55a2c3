// Makes one op of matmul, scale, masks, softmax and matmul, and of the repeated heads before and the transpose after.
#include <cmath>
#include <numeric>

#include "kernels/attention.h"
#include "passes/arithmetic.h"
#include "passes/layout.h"

namespace milrun::passes {
namespace {

/// (the product + bias) * scale + mask
struct Scores {
  const Op* product;
  ValueId bias = kNoValue;
  double scale = 1;
  ValueId mask = kNoValue;
};

bool is_float_matrix(const Graph& graph, ValueId id) {
  return is_float(graph.type(id).dtype) && graph.type(id).shape.rank() >= 2;
}

bool is_plain_product(const Graph& graph, const Op& matmul) {
  return graph.scalar(matmul, "transpose_x", 0) && graph.scalar(matmul, "transpose_y", 0) &&
         is_float_matrix(graph, matmul.arg("x")) && is_float_matrix(graph, matmul.arg("y"));
}

std::optional<Scores> scaled(std::optional<Scores> scores, double factor) {
  if (!scores || !std::isnormal(static_cast<float>(scores->scale * factor))) return std::nullopt;
  if (scores->mask != kNoValue) {
    if (scores->bias != kNoValue || scores->scale != 1) return std::nullopt;
    scores->bias = std::exchange(scores->mask, kNoValue);
  }
  scores->scale *= factor;
  return scores;
}

std::optional<Scores> find_scores(const Graph& graph, ValueId id, int steps_left = 4) {
  const Op* op = graph.producer(id);
  if (op == nullptr || graph.readers(id).size() != 1) return std::nullopt;
  if (op->kind == "matmul") return is_plain_product(graph, *op) ? std::optional(Scores{op}) : std::nullopt;
  if (steps_left == 0 || (op->kind != "add" && op->kind != "mul" && op->kind != "real_div")) return std::nullopt;
  for (const auto& [inner, other] : both_orders(*op)) {
    if (!keeps_float_shape(graph, *op, inner)) continue;
    std::optional<Scores> scores = find_scores(graph, inner, steps_left - 1);
    const std::optional<double> factor = graph.scalar(other);
    if (op->kind == "add") {
      scores = scaled(scores, 1);
      if (scores) scores->mask = other;
    } else if (factor && (op->kind == "mul" || inner == op->arg("x"))) {
      scores = scaled(scores, op->kind == "mul" ? *factor : 1 / *factor);
    } else {
      continue;
    }
    if (scores) return scores;
  }
  return std::nullopt;
}

/// PyTorch's masked_fill selects a very low number in place of some scores. The kernel can take a mask to do the
/// same.
std::optional<Scores> find_filled_scores(Graph& graph, const Op& select) {
  for (const auto& [filled, kept] : {std::pair{"a", "b"}, {"b", "a"}}) {
    const auto fill = static_cast<float>(graph.scalar(select.arg(filled)).value_or(0));
    if (!(fill <= kernels::kHighestFill) || !keeps_float_shape(graph, select, select.arg(kept))) continue;
    std::optional<Scores> scores = scaled(find_scores(graph, select.arg(kept)), 1);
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

/// With its features last.
ValueId query_of(Graph& graph, const Op& product) {
  if (graph.scalar(product, "transpose_x", 0) == 0) return product.arg("x");
  ir::Type type = graph.type(product.arg("x"));
  const int last = type.shape.rank() - 1;
  Shape perm = type.shape;
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[last - 1], perm[last]);
  std::swap(type.shape[last - 1], type.shape[last]);
  return graph.add_op(product, "transpose", {{"x", {product.arg("x")}}, {"perm", {add_ints(graph, perm)}}}, type);
}

void fuse_spelled_out(Graph& graph, const Op& last) {
  const Op* softmax = graph.sole_producer(last.arg("x"), "softmax");
  if (softmax == nullptr || !is_plain_product(graph, last) || graph.scalar(last, "transpose_x", 0) != 0) return;
  const std::optional<double> axis = graph.scalar(*softmax, "axis", -1);
  if (axis != -1 && axis != graph.type(last.arg("x")).shape.rank() - 1) return;
  const Op* select = graph.sole_producer(softmax->arg("x"), "select");
  const std::optional<Scores> scores =
      select != nullptr ? find_filled_scores(graph, *select) : find_scores(graph, softmax->arg("x"));
  if (!scores) return;
  graph.replace(
      last, "attention",
      {{"query", {query_of(graph, *scores->product)}},
       {"key", {scores->product->arg("y")}},
       {"key_is_transposed", {graph.add_constant(make_bool(graph.scalar(*scores->product, "transpose_y", 0) == 0))}},
       {"value", {last.arg("y")}},
       {"value_is_transposed", {last.arg("transpose_y")}},
       {"bias", {scores->bias}},
       {"scale", {graph.add_constant(make_float(static_cast<float>(scores->scale)))}},
       {"attn_mask", {scores->mask}},
       {"mask_fills", {graph.add_constant(make_bool(select != nullptr))}}});
}

/// reshape(tile(expand_dims(x, axis 2))) is how programs give each head of the keys to several heads of the queries.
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

}  // namespace milrun::passes
