#include "passes/patterns.h"

#include <algorithm>
#include <cmath>

#include "kernels/decode.h"

namespace milrun::passes {

namespace {

std::vector<float> floats_of(const Constant& constant) {
  std::vector<float> values(constant.shape.count());
  kernels::decode_floats(constant, 0, std::ssize(values), values.data());
  return values;
}

std::optional<ScaleAndShift> read_binary(const Graph& graph, const Op& op, int64_t max_size) {
  for (const auto& [x, other] : both_orders(op)) {
    const Constant* constant = graph.constant(other);
    if (constant == nullptr || constant->shape.count() > max_size || !keeps_float_shape(graph, op, x)) continue;
    ScaleAndShift result{x, broadcast(constant->shape, Shape::filled(graph.type(x).shape.rank(), 1))};
    (op.kind == "mul" ? result.scale : result.shift) = floats_of(*constant);
    return result;
  }
  return std::nullopt;
}

std::optional<ScaleAndShift> read_batch_norm(const Graph& graph, const Op& op, int64_t max_size) {
  const ValueId x = op.arg("x");
  const Shape& shape = graph.type(x).shape;
  const std::optional<double> epsilon = graph.scalar(op, "epsilon");
  if (!epsilon || shape.rank() < 2 || shape[1] < 1 || shape[1] > max_size) return std::nullopt;
  const auto read = [&](std::string_view name, float fallback) {
    const Constant* constant = graph.constant(op.arg(name));
    if (op.arg(name) == kNoValue) return std::vector<float>(shape[1], fallback);
    return constant != nullptr && constant->shape.count() == shape[1] ? floats_of(*constant) : std::vector<float>();
  };
  const std::vector<float> mean = read("mean", 0);
  const std::vector<float> variance = read("variance", 1);
  ScaleAndShift result{x, Shape::filled(shape.rank(), 1), read("gamma", 1), read("beta", 0)};
  if (mean.empty() || variance.empty() || result.scale.empty() || result.shift.empty()) return std::nullopt;
  result.shape[1] = shape[1];
  for (size_t i = 0; i < mean.size(); ++i) {
    result.scale[i] = static_cast<float>(result.scale[i] / std::sqrt(variance[i] + *epsilon));
    result.shift[i] -= mean[i] * result.scale[i];
  }
  return result;
}

}  // namespace

std::array<std::pair<ValueId, ValueId>, 2> both_orders(const Op& op) {
  return {{{op.arg("x"), op.arg("y")}, {op.arg("y"), op.arg("x")}}};
}

bool keeps_float_shape(const Graph& graph, const Op& op, ValueId x) {
  const ir::Type& from = graph.type(x);
  const ir::Type& to = graph.type(op.outputs[0]);
  return is_float(from.dtype) && from.has_rank && to.has_rank && from.shape.rank() == to.shape.rank();
}

std::optional<kernels::Axes> axes_of(const Graph& graph, const Op& op) {
  const ir::Type& type = graph.type(op.arg("x"));
  const int rank = type.shape.rank();
  if (!type.has_rank) return std::nullopt;
  if (op.arg("axes") == kNoValue) return (1U << rank) - 1;
  const std::optional<std::vector<int32_t>> listed = graph.ints(op.arg("axes"));
  if (!listed) return std::nullopt;
  kernels::Axes axes;
  for (const int32_t axis : *listed) axes.set(normalize_axis(axis, rank));
  return axes;
}

std::optional<ScaleAndShift> as_scale_and_shift(const Graph& graph, const Op& op, int64_t max_size) {
  std::optional<ScaleAndShift> result;
  if (op.kind == "mul" || op.kind == "add") result = read_binary(graph, op, max_size);
  if (op.kind == "batch_norm") result = read_batch_norm(graph, op, max_size);
  const auto is_finite = [](float value) { return std::isfinite(value); };
  const bool is_usable = result && result->shape.count() > 0 && std::ranges::all_of(result->scale, is_finite) &&
                         std::ranges::all_of(result->shift, is_finite);
  return is_usable ? result : std::nullopt;
}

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
  // Each part is found by a linear search, so their number is bounded. No model has this many heads.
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
