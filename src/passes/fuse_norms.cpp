// Finds x / sqrt(mean(x^2) + epsilon) in its usual spellings. That is a layer norm if x is a tensor less its own mean,
// and an RMS norm otherwise. The pass fold_norm_scales then takes in the scale and the shift that follow.
#include "passes/arithmetic.h"

namespace milrun::passes {
namespace {

/// The value `variance` plus `epsilon`, under a square root.
struct Radicand {
  ValueId variance;
  double epsilon;
};

std::optional<Radicand> under_root(const Graph& graph, ValueId id, bool is_inverse) {
  const Op* op = graph.producer(id);
  if (op == nullptr) return std::nullopt;
  if (is_inverse && op->kind == "real_div" && graph.scalar(op->arg("x")) == 1)
    return under_root(graph, op->arg("y"), false);
  std::optional<double> epsilon;
  if (op->kind == "pow" ? graph.scalar(op->arg("y")) == (is_inverse ? -0.5 : 0.5) : !is_inverse && op->kind == "sqrt")
    epsilon = 0;
  if (is_inverse && op->kind == "rsqrt") epsilon = graph.scalar(*op, "epsilon", 1e-12);
  if (!epsilon) return std::nullopt;
  if (const Op* sum = graph.producer(op->arg("x"), "add")) {
    for (const auto& [a, b] : both_orders(*sum)) {
      if (const auto more = graph.scalar(b)) return Radicand{a, *epsilon + *more};
    }
  }
  return Radicand{op->arg("x"), *epsilon};
}

bool is_square_of(const Graph& graph, ValueId id, ValueId base) {
  const Op* op = graph.producer(id);
  if (op == nullptr || op->arg("x") != base) return false;
  return op->kind == "square" || (op->kind == "mul" && op->arg("y") == base) ||
         (op->kind == "pow" && graph.scalar(op->arg("y")) == 2);
}

/// Null unless the value is a mean that broadcasts back over constant axes.
const Op* mean_op(const Graph& graph, ValueId id) {
  const Op* op = graph.producer(id, "reduce_mean");
  return op != nullptr && graph.scalar(*op, "keep_dims", 0) == 1 && axes_of(graph, *op) ? op : nullptr;
}

bool try_fuse(Graph& graph, const Op& op, ValueId x, ValueId factor) {
  const std::optional<Radicand> radicand = under_root(graph, factor, op.kind == "mul");
  const Op* variance = radicand ? mean_op(graph, radicand->variance) : nullptr;
  if (variance == nullptr || !is_square_of(graph, variance->arg("x"), x) || !keeps_float_shape(graph, op, x))
    return false;

  const Op* difference = graph.producer(x, "sub");
  const Op* mean = difference != nullptr ? mean_op(graph, difference->arg("y")) : nullptr;
  const bool is_centered =
      mean != nullptr && mean->arg("x") == difference->arg("x") && axes_of(graph, *mean) == axes_of(graph, *variance);
  graph.replace(op, is_centered ? "layer_norm" : "rms_norm",
                {{"x", {is_centered ? difference->arg("x") : x}},
                 {"axes", {variance->arg("axes")}},
                 {"epsilon", {graph.add_constant(make_float(static_cast<float>(radicand->epsilon)))}}});
  return true;
}

}  // namespace

void fuse_norms(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (op.kind != "mul" && op.kind != "real_div") return;
    if (!try_fuse(graph, op, op.arg("x"), op.arg("y")) && op.kind == "mul")
      try_fuse(graph, op, op.arg("y"), op.arg("x"));
  });
}

}  // namespace milrun::passes
