// The passes for the two usual ways in which a transformer encodes positions.

#include "passes/patterns.h"

namespace milrun::passes {

// fuse_rotary: finds rotary position embedding (RoPE), and makes it the one op `rotary`. With x1 and x2 the first and
// the second half of x's last axis, models write it in one of two ways, each with two slices, a concat and several
// copies:
//
//   x * cos + concat(-x2, x1) * sin
//   concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin)

namespace {

/// x, if `id` is x1 and `half` is 0, or `id` is x2 and `half` is 1; else kNoValue.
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
std::span<const ValueId> concatenated_pair(const Graph& graph, const Op* op) {
  if (op == nullptr || op->kind != "concat" || graph.scalar(*op, "interleave") != 0) return {};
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
  const auto parts = concatenated_pair(graph, graph.sole_producer(id, "concat"));
  const Op* negate = parts.empty() ? nullptr : graph.sole_producer(parts[0], "mul");
  if (negate == nullptr) return kNoValue;
  const ValueId x = whole_of(graph, parts[1], 0);
  for (const auto& [half, factor] : both_orders(*negate)) {
    if (graph.scalar(factor) == -1 && whole_of(graph, half, 1) == x) return x;
  }
  return kNoValue;
}

/// x * cos + concat(-x2, x1) * sin
void fuse_rotary_sum(Graph& graph, const Op& add) {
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
void fuse_rotary_concat(Graph& graph, const Op& concat) {
  const auto parts = concatenated_pair(graph, &concat);
  const Op* sub = parts.empty() ? nullptr : graph.sole_producer(parts[0], "sub");
  const Op* add = parts.empty() ? nullptr : graph.sole_producer(parts[1], "add");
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
  graph.for_each_op("add", [&](const Op& op) { fuse_rotary_sum(graph, op); });
  graph.for_each_op("concat", [&](const Op& op) { fuse_rotary_concat(graph, op); });
}

// fuse_relative_shift: slice(reshape(slice(reshape(pad(x))))) -> relative_shift(x). Transformer-XL and Conformer align
// scores by relative position with this trick: pad one column in front, swap the last two sizes, drop the first row and
// reshape back. That takes two copies. If the last slice keeps only columns that never reach the added one, the result
// is a strided view of x.

namespace {

bool pads_one_column(const Graph& graph, const Op& pad) {
  std::optional<std::vector<int32_t>> sizes = graph.ints(pad.arg("pad"));
  if (!sizes || sizes->size() < 2) return false;
  std::vector<int32_t> wanted(sizes->size(), 0);
  wanted[wanted.size() - 2] = 1;
  return sizes == wanted;
}

void try_fuse_relative_shift(Graph& graph, const Op& last) {
  const std::optional<AxisSlice> kept = as_axis_slice(graph, last.outputs[0]);
  const Op* back = kept ? graph.producer(kept->x, "reshape") : nullptr;
  const std::optional<AxisSlice> dropped = back != nullptr ? as_axis_slice(graph, back->arg("x")) : std::nullopt;
  const Op* swap = dropped ? graph.producer(dropped->x, "reshape") : nullptr;
  const Op* pad = swap != nullptr ? graph.producer(swap->arg("x"), "pad") : nullptr;
  if (pad == nullptr || !pads_one_column(graph, *pad)) return;
  const ir::Type x = graph.type(pad->arg("x"));
  const int rank = x.shape.rank();
  if (!x.is_static() || !is_float(x.dtype) || rank < 2 || graph.type(kept->x).shape != x.shape) return;
  const int64_t rows = x.shape[rank - 2];
  const int64_t columns = x.shape.back();
  const bool is_shift = graph.type(dropped->x).shape == x.shape.slice(0, rank - 2).append(Shape{columns + 1, rows}) &&
                        dropped->axis == rank - 2 && dropped->first == 1 && dropped->count == columns;
  if (!is_shift || kept->axis != rank - 1 || kept->first != 0 || rows - 1 + kept->count > columns) return;
  graph.replace(
      last, "relative_shift",
      {{"x", {pad->arg("x")}}, {"columns", {graph.add_constant(make_int(static_cast<int32_t>(kept->count)))}}});
}

}  // namespace

void fuse_relative_shift(Graph& graph) {
  graph.for_each_op("slice_by_index", [&](const Op& op) { try_fuse_relative_shift(graph, op); });
}

}  // namespace milrun::passes
