#include "passes/layout.h"

#include <algorithm>

namespace milrun::passes {
namespace {

/// An optional operand with one constant integer per axis.
std::optional<std::vector<int32_t>> per_axis(const Graph& graph, const Op& op, std::string_view name, int rank,
                                             int32_t fallback) {
  if (op.arg(name) == kNoValue) return std::vector<int32_t>(rank, fallback);
  auto values = graph.ints(op.arg(name));
  return values && std::ssize(*values) == rank ? values : std::nullopt;
}

std::optional<AxisSlice> read_slice(const Graph& graph, const Op& op, const Shape& shape) {
  const int rank = shape.rank();
  const auto begin = per_axis(graph, op, "begin", rank, 0);
  const auto end = per_axis(graph, op, "end", rank, 0);
  const auto from_start = per_axis(graph, op, "begin_mask", rank, 0);
  const auto to_end = per_axis(graph, op, "end_mask", rank, 0);
  if (!begin || !end || !from_start || !to_end ||
      per_axis(graph, op, "stride", rank, 1) != std::vector<int32_t>(rank, 1) ||
      per_axis(graph, op, "squeeze_mask", rank, 0) != std::vector<int32_t>(rank, 0)) {
    return std::nullopt;
  }
  std::optional<AxisSlice> slice;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = shape[axis];
    const int64_t low = (*from_start)[axis] != 0 ? 0 : (*begin)[axis];
    if (low == 0 && ((*to_end)[axis] != 0 || (size >= 0 && (*end)[axis] >= size))) continue;
    if (slice || size < 0) return std::nullopt;
    const auto position = [size](int64_t index) {
      return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
    };
    const int64_t last = (*to_end)[axis] != 0 ? size : position((*end)[axis]);
    slice = {op.arg("x"), axis, position(low), std::max<int64_t>(last - position(low), 0)};
  }
  return slice;
}

std::optional<AxisSlice> read_split(const Graph& graph, const Op& op, const Shape& shape, ValueId id) {
  // More than any model has heads. It bounds the search for each part.
  constexpr size_t kMostParts = 1024;
  if (op.outputs.size() > kMostParts) return std::nullopt;
  const std::optional<double> axis = graph.scalar(op.arg("axis"));
  if (!axis || *axis < -shape.rank() || *axis >= shape.rank()) return std::nullopt;
  AxisSlice slice{op.arg("x"), normalize_axis(static_cast<int64_t>(*axis), shape.rank()), 0, 0};
  for (const ValueId part : op.outputs) {
    const Shape& size = graph.type(part).shape;
    if (size.rank() != shape.rank() || size[slice.axis] < 0 || shape[slice.axis] < 0) return std::nullopt;
    slice.first += std::exchange(slice.count, size[slice.axis]);
    if (part == id) break;
  }
  return slice;
}

}  // namespace

std::optional<Shape> perm_of(const Graph& graph, const Op* op) {
  if (op == nullptr || op->kind != "transpose") return std::nullopt;
  const std::optional<std::vector<int32_t>> axes = graph.ints(op->arg("perm"));
  const int rank = graph.type(op->arg("x")).shape.rank();
  if (!axes || std::ssize(*axes) != rank || rank == 0 || graph.type(op->outputs[0]).shape.rank() != rank)
    return std::nullopt;
  Shape perm;
  for (const int64_t axis : *axes) perm.push_back(axis < 0 ? axis + rank : axis);
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(perm, axis) != 1) return std::nullopt;
  }
  return perm;
}

ValueId add_ints(Graph& graph, const Shape& values) {
  return graph.add_constant(make_ints({values.rank()}, std::vector<int32_t>(values.begin(), values.end())));
}

std::optional<AxisSlice> as_axis_slice(const Graph& graph, ValueId id) {
  const Op* op = graph.producer(id);
  if (op == nullptr || (op->kind != "slice_by_index" && op->kind != "split") || !graph.type(op->arg("x")).has_rank)
    return std::nullopt;
  const Shape& shape = graph.type(op->arg("x")).shape;
  return op->kind == "split" ? read_split(graph, *op, shape, id) : read_slice(graph, *op, shape);
}

}  // namespace milrun::passes
