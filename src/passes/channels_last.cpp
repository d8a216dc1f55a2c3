// use_channels_last: conv(x) -> transpose(nhwc_conv(transpose(x))), and then op(transpose(x)) -> transpose(op(x)) for
// the ops that can work in any order of axes. The transposes sink through the program in one sweep, and cancel when
// they meet. What remains is one before the first convolution, and one wherever an op needs MIL's order.
#include <algorithm>
#include <unordered_set>

#include "ops/registry.h"
#include "passes/permuted.h"

namespace milrun::passes {
namespace {

/// Fewer channels would leave most of a vector empty, and MIL's order fills it with positions.
constexpr int64_t kLeastChannels = 12;

/// The perm that turns a tensor whose channels are last into MIL's order.
Shape to_channels_first(int rank) {
  Shape perm{0, rank - 1};
  for (int axis = 1; axis < rank - 1; ++axis) perm.push_back(axis);
  return perm;
}

/// The values that some later convolution depends on.
std::unordered_set<ValueId> sources_of_convolutions(Graph& graph) {
  std::unordered_set<ValueId> sources;
  graph.for_each_op_backwards([&](const Op& op) {
    if (ops::has_trait(op, ops::kConvolution) ||
        std::ranges::any_of(op.outputs, [&](ValueId id) { return sources.contains(id); }))
      ir::for_each_read(op, [&](ValueId id) { sources.insert(id); });
  });
  return sources;
}

class ChannelsLast {
 public:
  explicit ChannelsLast(Graph& graph) : graph_(graph), before_convolutions_(sources_of_convolutions(graph)) {}

  bool gains_by_itself(const Op& op) const {
    const Constant* weight = graph_.constant(op.arg("weight"));
    const std::optional<double> groups = graph_.scalar(op, "groups");
    if (weight == nullptr || !groups || !is_image(op.arg("x")) || !is_image(op.outputs[0])) return false;
    // A function with a state and flexible shapes mostly takes one position a call.
    const Shape& result = graph_.type(op.outputs[0]).shape;
    const Shape positions = result.slice(2, result.rank());
    if (positions.is_static() ? positions.count() <= 4 : !graph_.function().info.states.empty()) return false;
    if (op.kind == "conv_transpose") return *groups == 1 && weight->shape[1] >= kLeastChannels;
    if (weight->shape[1] == 1 && *groups > 1) return *groups >= kLeastChannels;
    const bool is_pointwise = weight->shape.count(2, weight->shape.rank()) == 1;
    return static_cast<double>(weight->shape[0]) >= *groups * kLeastChannels &&
           !(is_pointwise && !graph_.function().info.states.empty());
  }

  void visit(const Op& op) {
    if (op.kind == "conv" || op.kind == "conv_transpose") return convert_convolution(op);
    if (op.outputs.empty() || !op.blocks.empty()) return;
    if (op.kind == "prelu") return convert_prelu(op);
    const bool is_enlarging = op.kind.starts_with("upsample_") || op.kind.starts_with("resize_") || op.kind == "pad";
    // Otherwise a larger tensor would have to be transposed.
    if (is_enlarging && !before_convolutions_.contains(op.outputs[0])) return;
    if (ops::find_op("nhwc_" + op.kind) != nullptr) {
      if (has_channels_last(op.arg("x")) && suits_twin(op)) use_twin(op);
    } else {
      sink_transposes(graph_, op);
    }
  }

 private:
  bool is_image(ValueId id) const {
    const ir::Type& type = graph_.type(id);
    return is_float(type.dtype) && type.shape.rank() >= 3 && type.shape.rank() <= 5;
  }

  bool has_channels_last(ValueId id) const {
    return is_image(id) && is_permuted_by(graph_, id, to_channels_first(graph_.type(id).shape.rank()));
  }

  bool suits_twin(const Op& op) const {
    const Shape& x = graph_.type(op.arg("x")).shape;
    if (x[1] < kLeastChannels || graph_.type(op.outputs[0]).shape.rank() != x.rank()) return false;
    if (op.kind == "instance_norm") return true;
    if (!op.kind.ends_with("_pool")) return x.rank() == 4;
    // The twin visits every element of every window, while the op itself pools one axis at a time.
    const std::optional<std::vector<int32_t>> windows = graph_.ints(op.arg("kernel_sizes"));
    const std::vector<int32_t> strides = graph_.ints(op.arg("strides")).value_or(std::vector<int32_t>());
    constexpr double kMostOverlap = 200;
    double overlap = 1;
    for (size_t i = 0; windows && i < windows->size(); ++i)
      overlap *= std::max(1.0, static_cast<double>((*windows)[i]) / (i < strides.size() ? std::max(strides[i], 1) : 1));
    return windows && overlap <= kMostOverlap;
  }

  void use_twin(const Op& op) {
    const Shape perm = to_channels_first(graph_.type(op.arg("x")).shape.rank());
    Op twin{"nhwc_" + op.kind, op.args};
    twin.set_arg("x", unpermuted(graph_, op, op.arg("x"), perm));
    replace_by_permuted(graph_, op, std::move(twin), perm);
  }

  void convert_convolution(const Op& op) {
    const ValueId x = op.arg("x");
    const bool follows = op.kind == "conv" && graph_.constant(op.arg("weight")) != nullptr && has_channels_last(x) &&
                         graph_.type(x).shape[1] >= kLeastChannels && is_image(op.outputs[0]);
    if (follows || gains_by_itself(op)) use_twin(op);
  }

  /// Its slopes lie along axis 1, so it becomes an op that takes them along the last.
  void convert_prelu(const Op& op) {
    if (!has_channels_last(op.arg("x")) || graph_.constant(op.arg("alpha")) == nullptr ||
        graph_.type(op.arg("alpha")).shape != Shape{graph_.type(op.arg("x")).shape[1]})
      return;
    const Shape perm = to_channels_first(graph_.type(op.arg("x")).shape.rank());
    const ValueId x = unpermuted(graph_, op, op.arg("x"), perm);
    replace_by_permuted(graph_, op, {"leaky_relu_by", {{"x", {x}}, {"y", {op.arg("alpha")}}}}, perm);
  }

  Graph& graph_;
  std::unordered_set<ValueId> before_convolutions_;
};

}  // namespace

void use_channels_last(Graph& graph) {
  ChannelsLast pass(graph);
  bool gains = false;
  graph.for_each_op(
      [&](const Op& op) { gains = gains || (is_one_of(op, {"conv", "conv_transpose"}) && pass.gains_by_itself(op)); });
  if (gains) graph.for_each_op([&](const Op& op) { pass.visit(op); });
}

}  // namespace milrun::passes
