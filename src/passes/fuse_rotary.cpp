// Rotary position embedding, in its two usual spellings. x1 and x2 are the halves of the last axis of x.
#include "passes/arithmetic.h"
#include "passes/layout.h"

namespace milrun::passes {
namespace {

/// The tensor of which `id` is that half, 0 or 1; else kNoValue.
ValueId whole_of(const Graph& graph, ValueId id, int half) {
  const std::optional<AxisSlice> slice = as_axis_slice(graph, id);
  if (!slice) return kNoValue;
  const ir::Type& type = graph.type(slice->x);
  const bool is_half = slice->axis == type.shape.rank() - 1 && slice->count > 0 &&
                       2 * slice->count == type.shape.back() && slice->first == half * slice->count;
  return is_half && is_float(type.dtype) ? slice->x : kNoValue;
}

bool has_length(const Graph& graph, ValueId id, int64_t length) {
  const Shape& shape = graph.type(id).shape;
  return shape.rank() > 0 && shape.back() == length;
}

/// The two values of a concat along the last axis; none for any other op.
std::span<const ValueId> joined_halves(const Graph& graph, const Op* op) {
  if (op == nullptr || op->kind != "concat" || graph.scalar(*op, "interleave", 0) != 0) return {};
  const std::vector<ValueId>& values = op->find_arg("values")->values;
  const std::optional<double> axis = graph.scalar(op->arg("axis"));
  const bool is_last = axis == -1 || axis == graph.type(op->outputs[0]).shape.rank() - 1;
  return is_last && values.size() == 2 ? values : std::span<const ValueId>();
}

/// The other factor, if `product` is a `mul` with `factor`; else kNoValue.
ValueId cofactor(const Graph& graph, ValueId product, ValueId factor) {
  const Op* mul = graph.sole_producer(product, "mul");
  if (mul == nullptr) return kNoValue;
  return mul->arg("x") == factor ? mul->arg("y") : mul->arg("y") == factor ? mul->arg("x") : kNoValue;
}

/// x, if `id` is concat(-x2, x1); else kNoValue.
ValueId unrotated(const Graph& graph, ValueId id) {
  const auto halves = joined_halves(graph, graph.sole_producer(id, "concat"));
  const Op* negate = halves.empty() ? nullptr : graph.sole_producer(halves[0], "mul");
  if (negate == nullptr) return kNoValue;
  const ValueId x = whole_of(graph, halves[1], 0);
  for (const auto& [half, factor] : both_orders(*negate)) {
    if (graph.scalar(factor) == -1 && whole_of(graph, half, 1) == x) return x;
  }
  return kNoValue;
}

/// x * cos + concat(-x2, x1) * sin
void fuse_sum(Graph& graph, const Op& add) {
  for (const auto& [straight, turned] : both_orders(add)) {
    const Op* mul = graph.sole_producer(turned, "mul");
    if (mul == nullptr) continue;
    for (const auto& [rotated, sin] : both_orders(*mul)) {
      const ValueId x = unrotated(graph, rotated);
      const ValueId cos = x != kNoValue ? cofactor(graph, straight, x) : kNoValue;
      if (cos == kNoValue || !has_length(graph, cos, graph.type(x).shape.back()) ||
          !has_length(graph, sin, graph.type(x).shape.back()))
        continue;
      graph.replace(add, "rotary", {{"x", {x}}, {"cos", {cos}}, {"sin", {sin}}});
      return;
    }
  }
}

/// concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin)
void fuse_concat(Graph& graph, const Op& concat) {
  const auto halves = joined_halves(graph, &concat);
  const Op* sub = halves.empty() ? nullptr : graph.sole_producer(halves[0], "sub");
  const Op* add = halves.empty() ? nullptr : graph.sole_producer(halves[1], "add");
  const Op* kept = sub != nullptr ? graph.sole_producer(sub->arg("x"), "mul") : nullptr;
  const Op* taken = sub != nullptr ? graph.sole_producer(sub->arg("y"), "mul") : nullptr;
  if (add == nullptr || kept == nullptr || taken == nullptr) return;
  for (const auto& [x1, cos] : both_orders(*kept)) {
    for (const auto& [x2, sin] : both_orders(*taken)) {
      const ValueId x = whole_of(graph, x1, 0);
      if (x == kNoValue || whole_of(graph, x2, 1) != x) continue;
      const int64_t half = graph.type(x).shape.back() / 2;
      for (const auto& [first, second] : both_orders(*add)) {
        if (cofactor(graph, first, x2) != cos || cofactor(graph, second, x1) != sin || !has_length(graph, cos, half) ||
            !has_length(graph, sin, half))
          continue;
        graph.replace(concat, "rotary", {{"x", {x}}, {"cos", {cos}}, {"sin", {sin}}});
        return;
      }
    }
  }
}

}  // namespace

void fuse_rotary(Graph& graph) {
  graph.for_each_op("add", [&](const Op& op) { fuse_sum(graph, op); });
  graph.for_each_op("concat", [&](const Op& op) { fuse_concat(graph, op); });
}

}  // namespace milrun::passes
