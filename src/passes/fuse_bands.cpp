// fuse_bands: a depthwise convolution or a max pool of a large nhwc_conv -> banded_conv, which never stores the whole
// image between the two.
#include <algorithm>

#include "kernels/nhwc/bands.h"
#include "ops/window_pads.h"
#include "passes/patterns.h"

namespace milrun::passes {
namespace {

bool is_plain_layer(const Graph& graph, const Op& op) {
  return graph.constant(op.arg("weight")) != nullptr && op.find_arg("stage_operands") == nullptr &&
         (op.arg("dilations") == kNoValue || graph.ints(op.arg("dilations")) == std::vector<int32_t>{1, 1});
}

/// As `tail_axes` has them, if every window meets the input.
std::optional<std::vector<int32_t>> window_axes_of(const Graph& graph, const Op& op) {
  const Constant* weight = graph.constant(op.arg("weight"));
  const auto ints_or = [&](std::string_view name, std::vector<int32_t> usual) {
    return op.arg(name) == kNoValue ? std::optional(std::move(usual)) : graph.ints(op.arg(name));
  };
  const auto sizes = weight != nullptr
                         ? std::vector{static_cast<int32_t>(weight->shape[2]), static_cast<int32_t>(weight->shape[3])}
                         : graph.ints(op.arg("kernel_sizes"));
  const auto strides = ints_or("strides", {1, 1});
  const auto pad_type = op.arg("pad_type") == kNoValue ? "valid" : graph.text(op.arg("pad_type"));
  const auto pads = pad_type == "custom" ? ints_or("pad", {0, 0, 0, 0}) : std::vector<int32_t>(4);
  const bool is_same = pad_type == "same";
  if (!sizes || !strides || !pads || !(is_same || pad_type == "custom" || pad_type == "valid")) return std::nullopt;
  std::vector<int32_t> axes;
  for (int i = 0; i < 2; ++i) {
    const int64_t input = graph.type(op.arg("x")).shape[1 + i];
    const int64_t output = graph.type(op.outputs[0]).shape[1 + i];
    const int32_t taps = sizes->at(i);
    const int32_t stride = strides->at(i);
    const int64_t pad =
        is_same ? ops::same_pads(ops::PadType::kSame, input, output, taps, stride).before : pads->at(size_t{2} * i);
    if (pad >= taps || (output - 1) * stride - pad >= input) return std::nullopt;
    axes.insert(axes.end(), {static_cast<int32_t>(output), taps, stride, static_cast<int32_t>(pad)});
  }
  return axes;
}

void fuse_tail(Graph& graph, const Op& tail) {
  const Op* head = graph.sole_producer(tail.arg("x"), "nhwc_conv");
  const ir::Type middle = graph.type(tail.arg("x"));
  const ir::Type result = graph.type(tail.outputs[0]);
  if (head == nullptr || !middle.is_static() || !result.is_static() || middle.shape.rank() != 4 ||
      middle.dtype != result.dtype || !is_plain_layer(graph, *head) || graph.scalar(*head, "groups") != 1)
    return;
  constexpr int64_t kLeastChannels = 16;
  const int64_t channels = middle.shape[3];
  const Shape& filters = graph.constant(head->arg("weight"))->shape;
  // Each band reads all the filters. And a row that two bands share is not worth computing twice with many of them.
  constexpr int64_t kMostWeights = 16 << 10;
  if (channels < kLeastChannels || filters.count() > kMostWeights) return;
  if (tail.kind == "nhwc_conv" &&
      (!is_plain_layer(graph, tail) || graph.scalar(tail, "groups") != channels || result.shape[3] != channels))
    return;
  const std::optional<std::vector<int32_t>> axes = window_axes_of(graph, tail);
  if (!axes || !window_axes_of(graph, *head)) return;
  const int64_t bands = kernels::count_bands(middle.shape[1], middle.shape[2] * channels * 4, axes->at(1), axes->at(2));
  if (bands < 2 || bands > result.shape[1]) return;
  std::vector<ir::Arg> args = head->args;
  for (ir::Arg& arg : args) {
    if (arg.name == "stages") arg.name = "head_stages";
  }
  args.push_back({"tail_weight", {tail.arg("weight")}});
  args.push_back({"tail_bias", {tail.arg("bias")}});
  args.push_back({"stages", {tail.arg("stages")}});
  args.push_back({"tail_axes", {graph.add_constant(make_ints({std::ssize(*axes)}, *axes))}});
  args.push_back({"bands", {graph.add_constant(make_ints({}, std::array{static_cast<int32_t>(bands)}))}});
  graph.replace(tail, "banded_conv", std::move(args));
}

}  // namespace

void fuse_bands(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (is_one_of(op, {"nhwc_conv", "nhwc_max_pool"})) fuse_tail(graph, op);
  });
}

}  // namespace milrun::passes
