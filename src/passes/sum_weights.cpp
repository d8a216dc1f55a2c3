// sum_weights: layer(x, a) + layer(x, b) -> layer(x, a + b), for linear layers and convolutions. Compressors write a
// weight in this way to keep its outliers out of a palette. The sum stays in its two stored parts, which are added as
// they are decoded.
#include <algorithm>

#include "passes/patterns.h"

namespace milrun::passes {
namespace {

/// Adding a pair of weights takes about as long as multiplying one by this many positions.
constexpr int64_t kLeastSummedPositions = 16;

bool has_enough_positions(const Graph& graph, const Op& layer, const Constant& weight) {
  const ir::Type& result = graph.type(layer.outputs[0]);
  // A function with a state and flexible shapes mostly takes one position a call.
  if (!result.is_static()) return graph.function().info.states.empty();
  return result.shape.count() / kLeastSummedPositions >= weight.shape[0];
}

bool is_same_setting(const Graph& graph, ValueId one, ValueId other) {
  if (one == other) return true;
  if (one == kNoValue || other == kNoValue) return false;
  return (graph.text(one) && graph.text(one) == graph.text(other)) ||
         (graph.ints(one) && graph.ints(one) == graph.ints(other));
}

bool differ_only_in_weights(const Graph& graph, const Op& one, const Op& other) {
  const auto is_shared = [&](const ir::Arg& arg) {
    return arg.name == "weight" || arg.name == "bias" || is_same_setting(graph, one.arg(arg.name), other.arg(arg.name));
  };
  return one.arg("x") == other.arg("x") && std::ranges::all_of(one.args, is_shared) &&
         std::ranges::all_of(other.args, is_shared);
}

/// Sums do not nest, since decoding recurses through them.
bool is_summable(const Constant* weight) {
  return weight != nullptr && is_float(weight->dtype) && weight->as<Summed>() == nullptr;
}

ValueId add_biases(Graph& graph, const Op& anchor, ValueId one, ValueId other) {
  if (one == kNoValue || other == kNoValue) return one == kNoValue ? other : one;
  return graph.add_op(anchor, "add", {{"x", {one}}, {"y", {other}}}, graph.type(one));
}

void sum_layers(Graph& graph, const Op& add, std::string_view kind, bool only_sparse) {
  const Op* one = graph.sole_producer(add.arg("x"), kind);
  const Op* other = graph.sole_producer(add.arg("y"), kind);
  if (one == nullptr || other == nullptr || !differ_only_in_weights(graph, *one, *other)) return;
  const Constant* first = graph.constant(one->arg("weight"));
  const Constant* second = graph.constant(other->arg("weight"));
  if (!is_summable(first) || !is_summable(second) || first->shape != second->shape) return;
  // An earlier pass may have declared one layer fp32, to keep it exact.
  const DType dtype = graph.type(add.outputs[0]).dtype;
  if (graph.type(add.arg("x")).dtype != dtype || graph.type(add.arg("y")).dtype != dtype) return;
  if (first->as<Sparse>() != nullptr) std::swap(first, second);
  // Two sparse weights are quicker apart.
  if (first->as<Sparse>() != nullptr) return;
  if (only_sparse ? second->as<Sparse>() == nullptr : !has_enough_positions(graph, *one, *first)) return;
  Op sum{one->kind, one->args};
  sum.set_arg("weight", graph.add_constant(make_stored({first->dtype, first->shape},
                                                       Summed{first->shared_from_this(), second->shared_from_this()})));
  const ValueId bias = add_biases(graph, add, one->arg("bias"), other->arg("bias"));
  if (bias != kNoValue) sum.set_arg("bias", bias);
  graph.replace(add, std::move(sum.kind), std::move(sum.args));
}

}  // namespace

void sum_weights(Graph& graph) {
  for (const std::string_view kind : {"linear", "conv"})
    graph.for_each_op("add", [&](const Op& op) { sum_layers(graph, op, kind, false); });
}

// sum_sparse_weights: the same for a GPU, whose kernels can add only a sparse weight, and do so for any positions.
void sum_sparse_weights(Graph& graph) {
  for (const std::string_view kind : {"linear", "conv"})
    graph.for_each_op("add", [&](const Op& op) { sum_layers(graph, op, kind, true); });
}

}  // namespace milrun::passes
