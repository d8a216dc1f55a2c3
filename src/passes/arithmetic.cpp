#include "passes/arithmetic.h"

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
  const std::optional<double> epsilon = graph.scalar(op, "epsilon", 1e-5);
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

}  // namespace milrun::passes
